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

// This file serves DescribeUserScramCredentials and AlterUserScramCredentials.

func (c *call) handleDescribeUserSCRAMCredentials(
	request *kmsg.DescribeUserSCRAMCredentialsRequest,
) *kmsg.DescribeUserSCRAMCredentialsResponse {
	response := &kmsg.DescribeUserSCRAMCredentialsResponse{}
	if err := c.authorize(auth.Describe, auth.Cluster); err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}

	users := c.access.Load().catalogUsers
	var names []string
	for _, user := range request.Users {
		names = append(names, user.Name)
	}
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(users))
	}
	slices.Sort(names)

	for _, name := range slices.Compact(names) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		for _, credential := range users[name] {
			result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
				Mechanism:  int8(credential.Mechanism),
				Iterations: credential.Iterations,
			})
		}
		if len(users[name]) == 0 {
			err := kafkaerr.New(kerr.ResourceNotFound, "the user has no credential")
			result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		}
		response.Results = append(response.Results, result)
	}
	return response
}

// handleAlterUserSCRAMCredentials makes all of one user's changes, or none of them.
func (c *call) handleAlterUserSCRAMCredentials(request *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	denial := c.authorize(auth.Alter, auth.Cluster)
	changesByUser := c.collectCredentialChanges(request)

	response := &kmsg.AlterUserSCRAMCredentialsResponse{}
	mustReload := false
	for _, name := range slices.Sorted(maps.Keys(changesByUser)) {
		changes := changesByUser[name]
		err := cmp.Or(denial, changes.refusal)
		if err == nil {
			mustReload = true
			err = c.Catalog.SetCredentials(c.ctx, changes.credentials)
		}
		if err == nil {
			c.Log.Info("altered a user's credentials", "by", c.client.Principal, "user", name)
		}

		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		response.Results = append(response.Results, result)
	}

	if mustReload {
		// If this reload fails, the next one takes the changes in.
		_ = c.reloadAccess(c.ctx)
	}
	return response
}

// credentialChanges is what a request asks for one user.
type credentialChanges struct {
	// credentials are to be stored. One that has no keys stands for a deletion.
	credentials []auth.Credential
	// refusal is the error of the first change that is invalid.
	refusal error
}

// collectCredentialChanges validates a request's changes, and groups them by user.
func (c *call) collectCredentialChanges(request *kmsg.AlterUserSCRAMCredentialsRequest) map[string]credentialChanges {
	changesByUser := map[string]credentialChanges{}
	add := func(credential auth.Credential, invalid error) {
		changes := changesByUser[credential.User]
		if changes.refusal != nil {
			return
		}
		changes.refusal = cmp.Or(c.checkCredentialConflict(credential, changes.credentials), invalid)
		changes.credentials = append(changes.credentials, credential)
		changesByUser[credential.User] = changes
	}

	for _, deletion := range request.Deletions {
		credential := auth.Credential{User: deletion.Name, Mechanism: auth.Mechanism(deletion.Mechanism)}
		add(credential, credential.Check())
	}
	for _, upsertion := range request.Upsertions {
		credential := auth.Credential{
			User:       upsertion.Name,
			Mechanism:  auth.Mechanism(upsertion.Mechanism),
			Iterations: upsertion.Iterations,
			Salt:       upsertion.Salt,
		}
		credential, err := credential.WithKeys(upsertion.SaltedPassword)
		add(credential, err)
	}
	return changesByUser
}

// checkCredentialConflict fails if a credential is set by a flag, or has been changed earlier in the same request.
func (c *call) checkCredentialConflict(credential auth.Credential, earlier []auth.Credential) error {
	if slices.ContainsFunc(c.Users, func(fixed auth.Credential) bool { return fixed.User == credential.User }) {
		return kafkaerr.New(kerr.InvalidRequest, "this user's password is in the brokers' --sasl-users")
	}
	if slices.ContainsFunc(earlier, func(other auth.Credential) bool { return other.Mechanism == credential.Mechanism }) {
		return kafkaerr.New(kerr.DuplicateResource, "a credential cannot be altered twice in one request")
	}
	return nil
}
