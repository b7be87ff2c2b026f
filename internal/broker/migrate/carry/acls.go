package carry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// An ACLCatalog is what ACLs needs of a catalog.Catalog, which documents the method.
type ACLCatalog interface {
	CopyACLs(ctx context.Context, source string, inSource []auth.ACL) (catalog.ACLChange, error)
}

// ACLs adds and removes here the ACLs that have been added and removed in the source since the last call, and logs each.
// It returns how many of the source's ACLs have been copied, and whether this cluster's may have changed.
//
// If the source has an ACL that Yarder cannot hold, the others are copied and counted, and the error names it.
func ACLs(ctx context.Context, source *kgo.Client, sourceID string, c ACLCatalog, log *slog.Logger) (count int, changed bool, err error) {
	found, err := DescribeACLs(ctx, source)
	if err != nil {
		return 0, false, err
	}
	change, err := c.CopyACLs(ctx, sourceID, found.Valid)
	if err != nil {
		// The change may have been committed all the same.
		return 0, true, fmt.Errorf("store the source's ACLs: %w", err)
	}
	logACLs(log, "added an ACL", sourceID, change.Added)
	logACLs(log, "deleted an ACL", sourceID, change.Removed)

	changed = len(change.Added) > 0 || len(change.Removed) > 0
	if len(found.Invalid) > 0 {
		first := found.Invalid[0]
		err = fmt.Errorf("%d of the source's ACLs cannot be copied, such as %s: %w", len(found.Invalid), FormatACL(first), first.Check())
	}
	return len(found.Valid), changed, err
}

func logACLs(log *slog.Logger, message, sourceID string, acls []auth.ACL) {
	for _, acl := range acls {
		log.Info(message, "by", "the migration from "+sourceID,
			"principal", acl.Principal, "host", acl.Host, "permission", acl.Permission, "operation", acl.Operation,
			"type", acl.Type, "pattern", acl.Pattern, "name", acl.Name)
	}
}

// FormatACL describes an ACL in a message.
func FormatACL(acl auth.ACL) string {
	return fmt.Sprintf("%s %s to %.100q on %s %s %.100q", acl.Permission, acl.Operation, acl.Principal, acl.Pattern, acl.Type, acl.Name)
}

// SourceACLs are all of a source's ACLs, divided by whether Yarder can hold them.
type SourceACLs struct {
	Valid, Invalid []auth.ACL
}

// DescribeACLs reads a source's ACLs. For one that has no authorizer, the error is kerr.SecurityDisabled.
func DescribeACLs(ctx context.Context, source *kgo.Client) (found SourceACLs, err error) {
	response, err := describeACLsAtFirstBroker(ctx, source)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return found, fmt.Errorf("read the source's ACLs, which needs Describe on the cluster: %w", err)
	case err != nil:
		return found, fmt.Errorf("read the source's ACLs: %w", err)
	}

	for _, resource := range response.Resources {
		for _, entry := range resource.ACLs {
			acl := auth.ACL{
				Resource:   auth.Resource{Type: resource.ResourceType, Name: resource.ResourceName},
				Pattern:    resource.ResourcePatternType,
				Principal:  entry.Principal,
				Host:       entry.Host,
				Operation:  entry.Operation,
				Permission: entry.PermissionType,
			}
			if acl.Check() == nil {
				found.Valid = append(found.Valid, acl)
			} else {
				found.Invalid = append(found.Invalid, acl)
			}
		}
	}
	return found, nil
}

// describeACLsAtFirstBroker keeps to one broker for as long as that answers. A change reaches the brokers at different times,
// and one that lags would seem to have taken back a revocation that another has shown.
func describeACLsAtFirstBroker(ctx context.Context, source *kgo.Client) (response *kmsg.DescribeACLsResponse, err error) {
	// An empty list asks for no topic, and a nil one for all.
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, source)
	if err != nil {
		return nil, err
	}
	var brokers []int
	for _, broker := range metadata.Brokers {
		brokers = append(brokers, int(broker.NodeID))
	}
	slices.Sort(brokers)

	request := &kmsg.DescribeACLsRequest{
		ResourceType:        kmsg.ACLResourceTypeAny,
		ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation:           kmsg.ACLOperationAny,
		PermissionType:      kmsg.ACLPermissionTypeAny,
	}
	err = errors.New("the source lists no broker")
	for _, id := range brokers {
		response, err = request.RequestWith(ctx, source.Broker(id))
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return response, err
}
