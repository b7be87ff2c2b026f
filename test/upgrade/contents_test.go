package upgrade_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/yarder-project/yarder/test/rig"
)

// contents is a fixture's contents.json: what the release told its clients while the fixture was written.
// Fixtures are never rewritten, so fields may only be added.
type contents struct {
	Cluster string
	Topics  []storedTopic
	Records []storedRecord
	Commits []storedCommit
	ACLs    []kadm.DescribedACL
	// Open has the transactions that had not ended when the brokers were killed.
	Open []openTransaction
	// LastIdempotent is the last record of an idempotent producer, which had a batch to itself.
	LastIdempotent storedRecord
	LastSequence   int32
}

// A stage is one run of the brokers that wrote a fixture. It decides where the records lie.
type stage int

const (
	inSegments stage = iota + 1
	// inBucketWAL is the stage at whose end a lone broker took its last snapshot.
	inBucketWAL
	// beforeKill is the stage whose records a lone broker has only on its disk.
	beforeKill
)

// An outcome says how the transaction of a record or of an offset commit ended. Outside a transaction it is committed.
type outcome string

const (
	committed outcome = "committed"
	aborted   outcome = "aborted"
	open      outcome = "open"
)

type storedTopic struct {
	Name    string
	ID      [16]byte
	Configs map[string]string
	// Starts has the log start offset of each partition.
	Starts []int64
}

// A seenRecord is what a consumer sees of a record.
type seenRecord struct {
	Topic         string
	Partition     int32
	Offset        int64
	Timestamp     int64
	Key           string
	Value         string
	Headers       []kgo.RecordHeader
	ProducerID    int64
	ProducerEpoch int16
}

func seen(r *kgo.Record) seenRecord {
	record := seenRecord{
		Topic:         r.Topic,
		Partition:     r.Partition,
		Offset:        r.Offset,
		Timestamp:     r.Timestamp.UnixMilli(),
		Key:           string(r.Key),
		Value:         string(r.Value),
		ProducerID:    r.ProducerID,
		ProducerEpoch: r.ProducerEpoch,
	}
	if len(r.Headers) > 0 {
		record.Headers = r.Headers
	}
	return record
}

type storedRecord struct {
	seenRecord
	Stage   stage
	Outcome outcome
}

// A storedCommit is a group's offset for partition 0 of orders.
type storedCommit struct {
	Group    string
	Offset   int64
	Metadata string
	Stage    stage
	Outcome  outcome
}

type openTransaction struct {
	ID            string
	ProducerID    int64
	ProducerEpoch int16
}

// These names are the same in every fixture.
const (
	orders = "orders"
	// liveGroup had a member when the brokers were killed.
	liveGroup = "live"
	// alice is a user in the catalog, whose ACLs let her read orders and not write it.
	alice         = "alice"
	alicePassword = "alice-password"
	adminPassword = "admin-password"
)

// fixtureFlags returns the flags of every broker that writes or opens a fixture.
// What is idle is kept for a century, and each topic has retention.ms=-1, so the date does not matter.
func fixtureFlags(t *testing.T) []string {
	users := filepath.Join(t.TempDir(), "users.properties")
	require.NoError(t, os.WriteFile(users, []byte("admin="+adminPassword+"\n"), 0o600))
	return []string{
		"--sasl=SCRAM-SHA-256,SCRAM-SHA-512",
		"--sasl-users=" + users,
		"--super-user=User:admin",
		"--offset-retention=876000h",
		"--producer-expiry=876000h",
		"--transactional-id-expiry=876000h",
		"--group-initial-delay=0s",
	}
}

func asAdmin(address string) clientOptions {
	return optionsFor(address).with(kgo.SASL(scram.Auth{User: "admin", Pass: adminPassword}.AsSha256Mechanism()))
}

// describeACLs returns every ACL.
func describeACLs(t *testing.T, admin *kadm.Client) []kadm.DescribedACL {
	filter := kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Operations().Allow().AllowHosts().Deny().DenyHosts()
	results, err := admin.DescribeACLs(rig.Patient(t), filter)
	require.NoError(t, err)
	var acls []kadm.DescribedACL
	for _, result := range results {
		require.NoError(t, result.Err)
		acls = append(acls, result.Described...)
	}
	return acls
}
