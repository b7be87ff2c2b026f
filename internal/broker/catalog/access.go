package catalog

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// maxAccessRows bounds the ACLs, and separately the credentials, since every broker keeps them all in memory.
const maxAccessRows = 100_000

func aclFields(a *auth.ACL) []any {
	return []any{&a.Principal, (*int8)(&a.Type), &a.Name, (*int8)(&a.Pattern), &a.Host, (*int8)(&a.Operation), (*int8)(&a.Permission)}
}

func aclValues(a auth.ACL) []any {
	return []any{
		[]byte(a.Principal), int64(a.Type), []byte(a.Name), int64(a.Pattern),
		[]byte(a.Host), int64(a.Operation), int64(a.Permission),
	}
}

// isACL is a condition that takes aclValues.
const isACL = "principal = ? AND resource_type = ? AND name = ? AND pattern = ? AND host = ? AND operation = ? AND permission = ?"

func credentialFields(c *auth.Credential) []any {
	return []any{&c.User, (*int8)(&c.Mechanism), &c.Iterations, &c.Salt, &c.StoredKey, &c.ServerKey}
}

func (t *tx) loadACLs() []auth.ACL {
	const query = `SELECT principal, resource_type, name, pattern, host, operation, permission
		FROM acls ORDER BY resource_type, name, pattern, principal`
	return queryAll(t, aclFields, query)
}

// Access returns every ACL and every credential.
func (c *Catalog) Access(ctx context.Context) (acls []auth.ACL, credentials []auth.Credential, err error) {
	const selectCredentials = "SELECT name, mechanism, iterations, salt, stored_key, server_key FROM credentials ORDER BY name, mechanism"
	err = c.read(ctx, func(t *tx) error {
		acls = t.loadACLs()
		credentials = queryAll(t, credentialFields, selectCredentials)
		return nil
	})
	return acls, credentials, err
}

// checkAccessRows fails if a table has grown past maxAccessRows, which rolls the change back.
func (t *tx) checkAccessRows(table string) error {
	var rows int
	t.scanRow("SELECT COUNT(*) FROM "+table, nil, &rows)
	if rows > maxAccessRows {
		return kafkaerr.New(kerr.PolicyViolation, "there can be at most %d %s", maxAccessRows, table)
	}
	return nil
}

// AddACLs adds those of the ACLs that are not there yet.
func (c *Catalog) AddACLs(ctx context.Context, acls []auth.ACL) error {
	return c.write(ctx, func(t *tx) error {
		t.markSettingsChanged()
		var rows []any
		for _, acl := range acls {
			rows = append(rows, aclValues(acl)...)
		}
		t.insert("acls", 7, rows, onConflictDoNothing)
		return t.checkAccessRows("acls")
	})
}

// DeleteACLs removes the ACLs that a filter matches, and returns them.
func (c *Catalog) DeleteACLs(ctx context.Context, filter auth.Filter) (deleted []auth.ACL, err error) {
	err = c.write(ctx, func(t *tx) error {
		t.markSettingsChanged()
		deleted = slices.DeleteFunc(t.loadACLs(), func(acl auth.ACL) bool { return !filter.Matches(acl) })
		for _, acl := range deleted {
			t.exec("DELETE FROM acls WHERE "+isACL, aclValues(acl)...)
		}
		return nil
	})
	return deleted, err
}

// SetCredentials stores all of the credentials or none. One that has no keys is deleted.
func (c *Catalog) SetCredentials(ctx context.Context, credentials []auth.Credential) error {
	return c.write(ctx, func(t *tx) error {
		t.markSettingsChanged()
		for _, credential := range credentials {
			if credential.StoredKey != nil {
				t.saveCredential(credential)
				continue
			}
			if err := t.deleteCredential(credential); err != nil {
				return err
			}
		}
		return t.checkAccessRows("credentials")
	})
}

var upsertCredential = onConflictUpdate("name, mechanism", "iterations", "salt", "stored_key", "server_key")

func (t *tx) saveCredential(c auth.Credential) {
	row := []any{[]byte(c.User), int64(c.Mechanism), c.Iterations, c.Salt, c.StoredKey, c.ServerKey}
	t.insert("credentials", len(row), row, upsertCredential)
}

func (t *tx) deleteCredential(c auth.Credential) error {
	deleted := t.execCounting("DELETE FROM credentials WHERE name = ? AND mechanism = ?", []byte(c.User), int64(c.Mechanism))
	if deleted == 0 {
		return kafkaerr.New(kerr.ResourceNotFound, "the user has no credential for %s", c.Mechanism)
	}
	return nil
}
