package protocol

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

func (c *call) describeUsers(request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	response, users := &kmsg.DescribeUserSCRAMCredentialsResponse{}, c.guard.Load().stored
	if response.ErrorCode, response.ErrorMessage = c.explain(c.may(auth.Describe, auth.Cluster)); response.ErrorCode != 0 {
		return response
	}
	var names []string
	for _, user := range request.Users {
		names = append(names, user.Name)
	}
	if names == nil {
		names = slices.Collect(maps.Keys(users))
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		for _, credential := range users[name] {
			result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
				Mechanism: int8(credential.Mechanism), Iterations: credential.Iterations,
			})
		}
		if users[name] == nil {
			result.ErrorCode, result.ErrorMessage = c.explain(kafkaerr.New(kerr.ResourceNotFound, "the user has no credential"))
		}
		response.Results = append(response.Results, result)
	}
	return response
}

// describeQuotas answers that there are none. kafka-configs asks before it describes a user.
func (c *call) describeQuotas(*kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	response := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	response.ErrorCode, response.ErrorMessage = c.explain(c.may(auth.DescribeConfigs, auth.Cluster))
	return response
}

// alterUsers makes all of one user's changes or none.
func (c *call) alterUsers(request *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	denial, changes, refusals := c.may(auth.Alter, auth.Cluster), auth.Users{}, map[string]error{}
	add := func(change auth.Credential, err error) {
		if slices.ContainsFunc(c.Users, func(fixed auth.Credential) bool { return fixed.User == change.User }) {
			err = kafkaerr.New(kerr.InvalidRequest, "this user's password is in the brokers' --sasl-users")
		} else if slices.ContainsFunc(changes[change.User], func(other auth.Credential) bool { return other.Mechanism == change.Mechanism }) {
			err = kafkaerr.New(kerr.DuplicateResource, "a credential cannot be altered twice in one request")
		}
		if refusals[change.User] = cmp.Or(denial, refusals[change.User], err); refusals[change.User] == nil {
			changes[change.User] = append(changes[change.User], change)
		}
	}
	for _, d := range request.Deletions {
		change := auth.Credential{User: d.Name, Mechanism: auth.Mechanism(d.Mechanism)}
		add(change, change.Check())
	}
	for _, u := range request.Upsertions {
		add(auth.Credential{User: u.Name, Mechanism: auth.Mechanism(u.Mechanism), Iterations: u.Iterations, Salt: u.Salt}.WithKeys(u.SaltedPassword))
	}
	response, changed := &kmsg.AlterUserSCRAMCredentialsResponse{}, false
	for _, name := range slices.Sorted(maps.Keys(refusals)) {
		result, err := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}, refusals[name]
		if err == nil {
			changed, err = true, c.Catalog.SetCredentials(c.ctx, changes[name])
		}
		if result.ErrorCode, result.ErrorMessage = c.explain(err); err == nil {
			c.Log.Info("altered a user's credentials", "by", c.client.Principal, "user", name)
		}
		response.Results = append(response.Results, result)
	}
	if changed {
		_ = c.changeAccess(c.ctx, nil) // the next reload takes them in
	}
	return response
}
