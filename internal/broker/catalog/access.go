package catalog

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// maxRules bounds the ACLs, and apart from them the credentials, since every broker keeps them in memory.
const maxRules = 100_000

func (t *tx) acls() []auth.ACL {
	return all(t, func(a *auth.ACL) []any {
		return []any{&a.Principal, (*int8)(&a.Type), &a.Name, (*int8)(&a.Pattern), &a.Host, (*int8)(&a.Operation), (*int8)(&a.Permission)}
	}, "SELECT principal, resource_type, name, pattern, host, operation, permission FROM acls ORDER BY resource_type, name, pattern, principal")
}

func aclValues(a auth.ACL) []any {
	return []any{[]byte(a.Principal), int64(a.Type), []byte(a.Name), int64(a.Pattern), []byte(a.Host), int64(a.Operation), int64(a.Permission)}
}

// Access returns every ACL and every credential.
func (c *Catalog) Access(ctx context.Context) (acls []auth.ACL, credentials []auth.Credential, err error) {
	err = c.read(ctx, func(t *tx) error {
		acls, credentials = t.acls(), all(t, func(c *auth.Credential) []any {
			return []any{&c.User, (*int8)(&c.Mechanism), &c.Iterations, &c.Salt, &c.StoredKey, &c.ServerKey}
		}, "SELECT name, mechanism, iterations, salt, stored_key, server_key FROM credentials ORDER BY name, mechanism")
		return nil
	})
	return acls, credentials, err
}

func (t *tx) bounded(table string) error {
	var n int
	if t.row("SELECT COUNT(*) FROM "+table, nil, &n); n > maxRules {
		return kafkaerr.New(kerr.PolicyViolation, "there can be at most %d %s", maxRules, table)
	}
	return nil
}

// AddACLs adds those that are not there yet.
func (c *Catalog) AddACLs(ctx context.Context, acls []auth.ACL) error {
	return c.write(ctx, func(t *tx) error {
		t.changeSettings()
		var values []any
		for _, a := range acls {
			values = append(values, aclValues(a)...)
		}
		t.insert("acls", 7, values, " ON CONFLICT DO NOTHING")
		return t.bounded("acls")
	})
}

// DeleteACLs removes those that a filter matches, and returns them.
func (c *Catalog) DeleteACLs(ctx context.Context, filter auth.Filter) (deleted []auth.ACL, err error) {
	err = c.write(ctx, func(t *tx) error {
		t.changeSettings()
		deleted = slices.DeleteFunc(t.acls(), func(a auth.ACL) bool { return !filter.Matches(a) })
		for _, a := range deleted {
			t.exec("DELETE FROM acls WHERE principal = ? AND resource_type = ? AND name = ? AND pattern = ? AND host = ? AND operation = ? AND permission = ?", aclValues(a)...)
		}
		return nil
	})
	return deleted, err
}

var replaceCredential = replacing("name, mechanism", "iterations", "salt", "stored_key", "server_key")

// SetCredentials stores all of them or none. One that has no keys is deleted.
func (c *Catalog) SetCredentials(ctx context.Context, credentials []auth.Credential) error {
	return c.write(ctx, func(t *tx) error {
		t.changeSettings()
		for _, c := range credentials {
			if c.StoredKey != nil {
				t.insert("credentials", 6, []any{[]byte(c.User), int64(c.Mechanism), c.Iterations, c.Salt, c.StoredKey, c.ServerKey}, replaceCredential)
			} else if t.exec("DELETE FROM credentials WHERE name = ? AND mechanism = ?", []byte(c.User), int64(c.Mechanism)) == 0 {
				return kafkaerr.New(kerr.ResourceNotFound, "the user has no credential for %s", c.Mechanism)
			}
		}
		return t.bounded("credentials")
	})
}
