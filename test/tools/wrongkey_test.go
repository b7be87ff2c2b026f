package tools_test

import (
	"crypto/rsa"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tools/rewrap"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/tiered"
)

func privateKeyFile(t *testing.T) string {
	return rig.KeyPair(t, "any")["encryption.key.pairs.any.private.key.file"]
}

// tierEncrypted writes one segment of a new topic to a directory, under the key in a file.
func tierEncrypted(t *testing.T, root, topic, id, keyFile string) {
	text, err := os.ReadFile(keyFile)
	require.NoError(t, err)
	key, err := segment.ParsePrivateKey(text)
	require.NoError(t, err)

	where, err := location.Parse(root)
	require.NoError(t, err)
	bucket, err := where.Open(t.Context(), false)
	require.NoError(t, err)
	defer bucket.Close()
	engine := upload.New(bucket, upload.Options{})
	defer engine.Close()

	format := segment.Format{Keys: segment.KeyRing{Active: id, Pairs: map[string]*rsa.PrivateKey{id: key}}}
	log := tiered.NewLog(topic)
	log.Append(tiered.None)
	_, err = log.Tier(t.Context(), segment.NewWriter(engine, format, nil), "", 0, 1)
	require.NoError(t, err)
}

func TestRewrapWithAWrongKeyFileChangesNothing(t *testing.T) {
	t.Parallel()
	k1, k2, wrong := privateKeyFile(t), privateKeyFile(t), privateKeyFile(t)
	root := t.TempDir()
	tierEncrypted(t, root, "orders", "k1", k1)
	tierEncrypted(t, root, "payments", "k2", k2)
	before := files(t, root)
	config := properties(t, "rsm.config.", rig.Merge(rig.KeyPair(t, "k3"), encrypted("k3")))

	for _, c := range []struct{ name, flags, want string }{
		{"another key under the active id", "--key-pair k2=" + wrong + " --key-pair k1=" + k1, `"k2" does not open`},
		{"a dry run", "--dry-run --key-pair k2=" + wrong + " --key-pair k1=" + k1, `"k2" does not open`},
		{"only another topic shows it", "orders --key-pair k2=" + wrong + " --key-pair k1=" + k1, `"k2" does not open`},
		{"nothing to rewrap", "payments --key-pair k2=" + wrong, `"k2" does not open`},
		{"one id twice", "--key-pair k3=" + k2 + " --key-pair k1=" + k1 + " --key-pair k3=" + wrong, "two different keys"},
		{"the old file as the new", "orders --key-pair k3=" + k1 + " --key-pair k1=" + k1, "the same key"},
		{"not the brokers' key", "orders --kafka-config " + config + " --key-pair k3=" + wrong + " --key-pair k1=" + k1, "differs from"},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.Contains(t, yarder(t, 1, "rewrap --pause 0s --store", root, c.flags), c.want)
			assert.Equal(t, before, files(t, root))
		})
	}

	right := "--store " + root + " --key-pair k2=" + k2
	assert.Equal(t, 1, reported[rewrap.Result](t, 0, "rewrap --pause 0s", right, "--key-pair k1="+k1).Rewrapped)
	assert.Contains(t, yarder(t, 0, "verify", right), "Read 2 segments")
}

func TestRewrapToANewIdMendsAnIdThatHasTwoKeys(t *testing.T) {
	t.Parallel()
	k2, wrong, k3 := privateKeyFile(t), privateKeyFile(t), privateKeyFile(t)
	root := t.TempDir()
	tierEncrypted(t, root, "orders", "k2", wrong)
	tierEncrypted(t, root, "payments", "k2", k2)
	rewrapLine := "rewrap --pause 0s --store " + root

	assert.Contains(t, yarder(t, 1, rewrapLine, "--key-pair k2="+k2), "1 of the 2 segments")
	assert.Contains(t, yarder(t, 1, rewrapLine, "--key-pair k3="+k3, "--key-pair k2="+k2), "no segment is under k3 yet")
	yarder(t, 0, rewrapLine, "--key-pair k3="+k3, "--key-pair k2="+wrong)
	assert.Contains(t, yarder(t, 0, "verify --store", root, "--key-pair k3="+k3), "Read 2 segments")
}
