package catalog

// This file stores what a catalog knows of its right to its bucket. Package ownership explains how that is checked.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// A Token is a random value that a catalog stores and then writes to its bucket.
// A catalog that does not know the bucket's newest token is a copy, or is out of date.
type Token struct {
	Number int64
	Value  string
}

// A Placement says where a catalog is.
type Placement struct {
	// Database changes when the catalog is loaded from a dump, or goes through pg_upgrade. It is empty for SQLite.
	Database string
	// Server changes with a physical copy, but also with a failover or a restart of the server.
	Server string
}

// Ownership is what a catalog knows of its right to its bucket.
type Ownership struct {
	Incarnation string
	// Recorded is where the catalog was when it was last confirmed as the owner, and Actual is where it is now.
	Recorded, Actual Placement
	// Token is the newest token that it has drawn, and Previous is the one before.
	Token, Previous Token
	// AdoptedUpTo is the last object id that it had given out when it adopted a bucket without tokens, or Settled.
	AdoptedUpTo int64
	// WentBack says that a broker has found it to lack a commit.
	WentBack bool
}

// Settled is the AdoptedUpTo of a catalog whose bucket needs no further search for unknown objects.
const Settled = -1

// Loading a dump makes the tables anew, so the table's OID tells of a dump that was put back into the same database.
const selectPostgresPlacement = `SELECT
	system_identifier || '/' || (SELECT oid FROM pg_database WHERE datname = current_database())
		|| '/' || CAST(CAST('identity' AS regclass) AS oid),
	CAST(EXTRACT(EPOCH FROM pg_postmaster_start_time()) AS TEXT)
	FROM pg_control_system()`

// placement returns where the catalog is now.
func (t *tx) placement() (p Placement) {
	if t.postgres {
		t.scanRow(selectPostgresPlacement, nil, &p.Database, &p.Server)
		return p
	}
	var path string
	if t.scanRow("SELECT file FROM pragma_database_list WHERE name = 'main'", nil, &path) {
		p.Server, t.err = identifyFile(path)
	}
	return p
}

// identifyFile returns a text that differs for a copy of the file, also on a clone of its disk or its machine.
func identifyFile(path string) (string, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return "", fmt.Errorf("stat %s: %w", path, err)
	}
	// A system that lacks either of these is told apart by the rest.
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%s/%s/%d/%d", host, strings.TrimSpace(string(boot)), stat.Dev, stat.Ino), nil
}

func (t *tx) loadOwnership() (o Ownership, found bool) {
	const query = `SELECT incarnation, database_id, server_id, token_number, token, previous_token, adopted_up_to, went_back <> 0
		FROM ownership, identity`
	found = t.scanRow(query, nil,
		&o.Incarnation, &o.Recorded.Database, &o.Recorded.Server,
		&o.Token.Number, &o.Token.Value, &o.Previous.Value, &o.AdoptedUpTo, &o.WentBack)
	o.Previous.Number = o.Token.Number - 1
	o.Actual = t.placement()
	return o, found
}

func (t *tx) resetOwnership(where Placement, adoptedUpTo int64) {
	t.exec("DELETE FROM ownership")
	t.exec("INSERT INTO ownership VALUES (?, ?, 0, '', '', ?, 0)", where.Database, where.Server, adoptedUpTo)
}

// BeginOwnership gives a catalog its record of ownership, unless it has one. Identity must have been called.
//
// A new catalog is the owner of the bucket that it is about to claim. So is one that brokers of a release without tokens
// are serving at this moment. Any other catalog of such a release may be a copy, and has yet to be confirmed.
func (c *Catalog) BeginOwnership(ctx context.Context) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		// The lock also keeps two first calls apart.
		lastObject := t.lockCounter("object")
		o, found := t.loadOwnership()
		if found {
			return nil
		}

		hasBucket := t.exists("SELECT 1 FROM identity WHERE marked = 1")
		if hasBucket && !t.hasConnectedBrokers() {
			// With no server recorded, the catalog is not confirmed where it is.
			t.resetOwnership(Placement{Database: o.Actual.Database}, lastObject)
		} else {
			t.resetOwnership(o.Actual, Settled)
		}
		return nil
	})
}

// Ownership returns the catalog's record of ownership, which is zero if it has none.
func (c *Catalog) Ownership(ctx context.Context) (o Ownership, err error) {
	err = c.read(ctx, func(t *tx) error {
		o, _ = t.loadOwnership()
		return nil
	})
	return o, err
}

// ErrOwnershipChanged means that another broker has drawn a token, or that the catalog has moved, since Ownership was called.
var ErrOwnershipChanged = errors.New("the catalog's record of ownership has changed meanwhile")

// DrawToken stores the token that follows seen's, and confirms the catalog as the owner on the server where it was seen.
func (c *Catalog) DrawToken(ctx context.Context, seen Ownership) (Token, error) {
	next := Token{Number: seen.Token.Number + 1, Value: rand.Text()}
	return next, c.replaceToken(ctx, seen, next, seen.Token)
}

// RewriteToken stores seen's token again. A commit can be visible without being on the standby, if the server restarted
// while it waited. This one returns only once the token would survive a failover, so that it is safe to write to the bucket.
func (c *Catalog) RewriteToken(ctx context.Context, seen Ownership) error {
	return c.replaceToken(ctx, seen, seen.Token, seen.Previous)
}

func (c *Catalog) replaceToken(ctx context.Context, seen Ownership, token, previous Token) error {
	const update = "UPDATE ownership SET server_id = ?, token_number = ?, token = ?, previous_token = ? WHERE token = ? AND went_back = 0"
	return c.writeUncounted(ctx, func(t *tx) error {
		if t.placement() != seen.Actual {
			return ErrOwnershipChanged
		}
		updated := t.execCounting(update, seen.Actual.Server, token.Number, token.Value, previous.Value, seen.Token.Value)
		if updated == 0 {
			return ErrOwnershipChanged
		}
		return nil
	})
}

// SettleAdoption records that the bucket was searched for unknown objects for the last time.
func (c *Catalog) SettleAdoption(ctx context.Context) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.exec("UPDATE ownership SET adopted_up_to = ?", Settled)
		return nil
	})
}
