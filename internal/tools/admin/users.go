package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scramIterations is twice the least that Kafka takes.
const scramIterations = 8192

// A User is a name that has SCRAM credentials in the cluster.
type User struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

// ListUsers returns the users by name.
func (c *Client) ListUsers(ctx context.Context) ([]User, error) {
	// kadm asks for all users by a null list, and Kafka 4.2 never answers that if it has to refuse. An empty list means all too.
	request := kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}}
	response, err := request.RequestWith(ctx, c.kafka)
	if err == nil {
		err = answerError(response.ErrorCode, response.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("list the users: %w", Explain(err))
	}

	users := []User{}
	for _, result := range response.Results {
		if err := answerError(result.ErrorCode, result.ErrorMessage); err != nil {
			return nil, fmt.Errorf("list user %s: %w", result.User, err)
		}
		user := User{Name: result.User}
		for _, credential := range result.CredentialInfos {
			user.Mechanisms = append(user.Mechanisms, kadm.ScramMechanism(credential.Mechanism).String())
		}
		slices.Sort(user.Mechanisms)
		users = append(users, user)
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return users, nil
}

// SetPassword creates a user or changes its password. It sets both SCRAM mechanisms, so that an old password works by neither.
// Only salted hashes are sent.
func (c *Client) SetPassword(ctx context.Context, user, password string) ([]Outcome, error) {
	return forEach("set the password of user", []string{user}, func(string) error {
		// Kafka takes only one change of a user in a request.
		set := func(mechanism kadm.ScramMechanism) error {
			credential := kadm.UpsertSCRAM{User: user, Mechanism: mechanism, Iterations: scramIterations, Password: password}
			altered, err := c.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{credential})
			return refusal(cmp.Or(err, altered[user].Err), altered[user].ErrMessage)
		}
		if err := set(kadm.ScramSha512); err != nil {
			return err
		}
		if err := set(kadm.ScramSha256); err != nil {
			return fmt.Errorf("it is set for SCRAM-SHA-512, but SCRAM-SHA-256 failed: %w", err)
		}
		return nil
	})
}

// DeleteUsers removes each user's credentials. Its ACLs stay.
func (c *Client) DeleteUsers(ctx context.Context, names []string) ([]Outcome, error) {
	return forEach("delete user", names, func(name string) error {
		found := false
		for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha512, kadm.ScramSha256} {
			altered, err := c.admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: name, Mechanism: mechanism}}, nil)
			err = cmp.Or(err, altered[name].Err)
			if err != nil && !errors.Is(err, kerr.ResourceNotFound) {
				return refusal(err, altered[name].ErrMessage)
			}
			found = found || err == nil
		}
		if !found {
			return errors.New("it does not exist, or is in the brokers' --sasl-users file")
		}
		return nil
	})
}
