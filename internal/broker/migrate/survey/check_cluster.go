package survey

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/migrate/carry"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// schemaLog is the topic in which Confluent's registry, and Karapace, keep their schemas by default.
	schemaLog = "_schemas"
	// schemaCheckTime is less than checkTimeout, so that a large registry is checked in part and does not fail.
	schemaCheckTime = 15 * time.Second
)

// olderDefaults are the broker settings that give a topic's defaults beside those of topic.BrokerDefaults.
var olderDefaults = []string{"log.retention.hours", "log.retention.minutes", "log.roll.hours", "log.message.timestamp.difference.max.ms"}

// checkBrokerDefaults finds what has been set for all brokers, and the defaults for topics on which the brokers disagree.
func (s *survey) checkBrokerDefaults(ctx context.Context, f *findings) error {
	const subject = "brokers' dynamic settings"
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}
	response, err := describeAtFirst(ctx, s.Source, s.brokers, request)
	if err == nil && len(response.Resources) > 0 {
		err = kerr.ErrorForCode(response.Resources[0].ErrorCode)
	}
	if err != nil {
		f.unchecked(subject, err)
		return nil
	}

	// Only names are shown, since a value may be a password. Kafka 4 sets min.insync.replicas by itself.
	var names []string
	for _, resource := range response.Resources {
		for _, config := range resource.Configs {
			if config.Name != topic.MinInSyncReplicas {
				names = append(names, config.Name)
			}
		}
	}
	if len(names) > 0 {
		f.note(subject, "They are not copied: %s. The moved topics keep their effect, "+
			"and kafka-configs.sh sets defaults for others in Yarder.", someOf(names))
	}

	if disputed := s.disputedDefaults(ctx); len(disputed) > 0 {
		f.note("brokers' defaults", "The source's brokers disagree on %s. Topics get the values of the broker with the lowest id that answers, "+
			"which is %d now. Make the brokers agree, or set these on the topics.", someOf(disputed), s.brokers[0])
	}
	return nil
}

// disputedDefaults goes by the brokers that answer.
func (s *survey) disputedDefaults(ctx context.Context) (disputed []string) {
	names := append(slices.Collect(maps.Keys(topic.BrokerDefaults)), olderDefaults...)
	var first map[string]entry
	for _, id := range s.brokers {
		request := kmsg.NewPtrDescribeConfigsRequest()
		request.Resources = []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(id)), ConfigNames: names},
		}
		response, err := request.RequestWith(ctx, s.Source.Broker(int(id)))
		if err != nil || len(response.Resources) == 0 {
			continue
		}
		described := configsOf(response.Resources[0])
		if described.err != nil {
			continue
		}
		if first == nil {
			first = described.entries
		}
		for _, name := range names {
			if described.entries[name] != first[name] {
				disputed = append(disputed, name)
			}
		}
	}
	return disputed
}

func (s *survey) checkQuotas(ctx context.Context, f *findings) error {
	response, err := kmsg.NewPtrDescribeClientQuotasRequest().RequestWith(ctx, s.Source)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		f.unchecked("quotas", err)
		return nil
	}

	var entities []string
	for _, entry := range response.Entries {
		var parts []string
		for _, part := range entry.Entity {
			if part.Name == nil {
				parts = append(parts, "the default "+part.Type)
			} else {
				parts = append(parts, part.Type+" "+quote(*part.Name))
			}
		}
		entities = append(entities, strings.Join(parts, " with "))
	}
	if len(entities) > 0 {
		f.note("quotas", "They are not copied, and the source has some for %s. Set them in Yarder with kafka-configs.sh.", someOf(entities))
	}
	return nil
}

func (s *survey) checkUsers(ctx context.Context, f *findings) error {
	const subject = "SCRAM users"
	if !s.apis[kmsg.DescribeUserSCRAMCredentials] {
		return nil
	}
	// An empty list asks for all users, as a nil one does. When Kafka refuses a nil one, it throws and never answers on that connection.
	request := &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}}
	response, err := request.RequestWith(ctx, s.Source)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.SecurityDisabled):
		return nil
	case err != nil:
		f.unchecked(subject, err)
		return nil
	}

	var users []string
	for _, result := range response.Results {
		if result.ErrorCode == 0 {
			users = append(users, quote(result.User))
		}
	}
	if len(users) > 0 {
		f.note(subject, "The source does not give out their passwords or keys, so they are not copied: %s. Create them in Yarder.", someOf(users))
	}
	return nil
}

// checkDelegationTokens only counts them. The answer holds their secrets.
func (s *survey) checkDelegationTokens(ctx context.Context, f *findings) error {
	const subject = "delegation tokens"
	if !s.apis[kmsg.DescribeDelegationToken] {
		return nil
	}
	response, err := kmsg.NewPtrDescribeDelegationTokenRequest().RequestWith(ctx, s.Source)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.DelegationTokenAuthDisabled), errors.Is(err, kerr.DelegationTokenRequestNotAllowed):
		// The second is what every client gets that has not signed in, whether or not the source has tokens.
	case err != nil:
		f.unchecked(subject, err)
	case len(response.TokenDetails) > 0:
		f.note(subject, "Yarder has none, and this user sees %d in the source. Their clients need SCRAM, "+
			"OAuth or a certificate.", len(response.TokenDetails))
	}
	return nil
}

func (s *survey) checkACLs(ctx context.Context, f *findings) error {
	const subject = "ACLs"
	found, err := carry.DescribeACLs(ctx, s.Source)
	hasNoAuthorizer := errors.Is(err, kerr.SecurityDisabled)
	count := len(found.Valid) + len(found.Invalid)

	switch {
	case s.Start.ACLs && hasNoAuthorizer:
		f.block(subject, "The source has no authorizer, so it has no ACLs to copy. Leave --acls out.")
	case s.Start.ACLs && err != nil:
		f.block(subject, "They cannot be copied: %s.", reason(err))
	case s.Start.ACLs:
		s.checkCopiedACLs(f, found)
	case hasNoAuthorizer:
	case err != nil:
		f.unchecked(subject, err)
	case count > 0:
		f.note(subject, "The source has %d, which are copied only with --acls.", count)
	}
	return nil
}

func (s *survey) checkCopiedACLs(f *findings, found carry.SourceACLs) {
	const subject = "ACLs"
	for i, acl := range found.Invalid {
		switch {
		case acl.Permission == kmsg.ACLPermissionTypeDeny:
			// Without it, the ACLs that are copied would allow more than they do in the source.
			f.block(subject, "Yarder cannot hold %s: %s. Replace it in the source, or leave --acls out.", carry.FormatACL(acl), reason(acl.Check()))
		case i < maxNamed:
			f.note(subject, "Yarder cannot hold %s: %s. %s", carry.FormatACL(acl), reason(acl.Check()), untilMended("--acls"))
		}
	}
	if !s.EnforcesACLs {
		f.note(subject, "They are copied, but have no effect until Yarder's brokers run with --sasl, --tls-client-ca or --acls.")
	}
	f.note(subject, "The source's super.users and allow.everyone.if.no.acl.found are not copied. "+
		"Yarder denies what no ACL allows, except to a --super-user.")
}

// untilMended says how to get past something that a flag asks to be copied, and that cannot be.
func untilMended(flag string) string {
	return "`migrate finish` waits until that is mended, or until `migrate start` is run again without " + flag + "."
}

func (s *survey) checkSchemas(ctx context.Context, f *findings) error {
	const subject = "schemas"
	if s.Start.Registry == nil {
		if _, hasRegistry := s.inSource[schemaLog]; hasRegistry {
			f.note(subject, "The source has the topic %s, so it has a schema registry. Yarder's registry does not read that topic. "+
				"Give --source-schema-registry to copy the schemas at their ids.", schemaLog)
		}
		return nil
	}

	schemas, err := carry.NewSchemas(*s.Start.Registry, s.Catalog)
	if err != nil {
		f.block(subject, "They cannot be copied: %s.", reason(err))
		return nil
	}
	defer schemas.Close()
	report, err := schemas.Check(ctx, schemaCheckTime)
	if err != nil {
		f.block(subject, "They cannot be copied: %s.", reason(err))
		return nil
	}

	for _, problem := range report.Problems {
		if errors.Is(problem.Err, carry.ErrConflict) {
			f.block(problem.Subject, "It cannot be copied: %s.", reason(problem.Err))
		} else {
			f.note(problem.Subject, "It cannot be copied in full: %s. %s", reason(problem.Err), untilMended("--source-schema-registry"))
		}
	}
	if report.Unchecked > 0 {
		f.note(subject, "There was no time to check %d subjects. `migrate status` names any that cannot be copied.", report.Unchecked)
	}
	return nil
}
