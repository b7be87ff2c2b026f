package tools_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/tools/rewrap"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// encrypted returns the settings that encrypt under the active key pair, and can also read with the others.
func encrypted(active string, others ...string) map[string]string {
	return map[string]string{
		"encryption.enabled":     "true",
		"encryption.key.pair.id": active,
		"encryption.key.pairs":   strings.Join(append(others, active), ","),
	}
}

func TestAfterRewrapBothPluginsReadWithoutTheOldPair(t *testing.T) {
	t.Parallel()
	oldPair, newPair := rig.KeyPair(t, "old"), rig.KeyPair(t, "new")
	plugins := []*jvm.Driver{jvm.Start(t, jvm.Options{}), jvm.Start(t, jvm.Options{Aiven: true})}
	configure := func(root string, ring ...map[string]string) {
		for _, plugin := range plugins {
			require.NoError(t, plugin.Configure(rig.Merge(append(ring, map[string]string{
				"storage.backend.class": directoryBackend,
				"storage.root":          root,
				"chunk.size":            "1024",
				"yarder.state.dir":      t.TempDir(),
			})...)))
		}
	}

	// The two plugins take turns to write twelve segments under the old pair.
	written := t.TempDir()
	configure(written, oldPair, encrypted("old"))
	segments := []*jvm.Segment{jvm.NewSegment(t, 3000)}
	for i := range 12 {
		require.NoError(t, plugins[i%2].Copy(segments[i]))
		segments = append(segments, segments[i].Next())
	}
	doomed := segments[0]
	segments = segments[1:12]

	for name, ignoresIfMatch := range map[string]bool{"If-Match enforced": false, "If-Match ignored": true} {
		t.Run(name, func(t *testing.T) {
			store := rig.NewStore(t, rig.Seaweed)
			// One manifest gets a field that a later version might add.
			const unknown = `{"later":{"n":1.50},`
			for key, data := range files(t, written) {
				if strings.HasSuffix(key, segments[0].ID+".rsm-manifest") {
					data = append([]byte(unknown), data[1:]...)
				}
				put(t, store, key, data)
			}

			// Kafka deletes a segment between rewrap's read and its write.
			store.Proxy.Add(func(c *faultproxy.Call) {
				for _, key := range store.Objects(t, faultproxy.KeyHas(doomed.ID)) {
					if c.Op == faultproxy.Put && strings.Contains(c.Key, doomed.ID) {
						_, err := store.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &store.Name, Key: &key})
						assert.NoError(t, err)
					}
				}
				if ignoresIfMatch {
					c.HTTP.Header.Del("If-Match")
				}
				c.Next()
			})

			config := properties(t, "rsm.config.", store.Settings(t, oldPair, newPair, encrypted("new", "old")))
			rewrapLine := "rewrap --pause 0s --kafka-config " + config
			assert.Equal(t, 12, reported[rewrap.Result](t, 0, rewrapLine, "--dry-run").Rewrapped)
			assert.Empty(t, store.Proxy.Seen(faultproxy.Is(faultproxy.Put)))

			// A first run is killed while one manifest's PUT hangs. If the store ignores If-Match,
			// that run has also brought back the deleted segment's manifest.
			revived := 0
			if ignoresIfMatch {
				revived = 1
			}
			onePut := faultproxy.All(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas(segments[5].ID))
			off := store.Proxy.Add(faultproxy.When(onePut, faultproxy.NeverAnswer))
			killed, err := servers.Start(command(rewrapLine), filepath.Join(t.TempDir(), "log"))
			require.NoError(t, err)
			rig.Eventually(t, func(c *assert.CollectT) {
				assert.Len(c, store.Proxy.Seen(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("manifest")), 12)
				assert.Equal(c, 1, reported[rewrap.Result](c, 0, rewrapLine, "--dry-run").Rewrapped)
				assert.Len(c, store.Objects(t, faultproxy.KeyHas(doomed.ID)), revived)
			})
			killed.Kill()
			off()

			second := reported[rewrap.Result](t, 0, rewrapLine)
			assert.Equal(t, 1, second.Rewrapped)
			assert.Equal(t, !ignoresIfMatch, second.IfMatch)

			// The result is copied to a directory for the plugins to read, without the added field.
			root := t.TempDir()
			kept := 0
			require.Len(t, store.Objects(t), 3*len(segments))
			for _, key := range store.Objects(t) {
				data, err := store.Read(t.Context(), key)
				require.NoError(t, err)
				if rest, ok := bytes.CutPrefix(data, []byte(unknown)); ok {
					data = append([]byte("{"), rest...)
					kept++
				}
				require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, key)), 0o750))
				require.NoError(t, os.WriteFile(filepath.Join(root, key), data, 0o600))
			}
			assert.Equal(t, 1, kept, "a field that it does not know is kept")

			require.NoError(t, plugins[0].Do(jvm.Order{Op: "close"}).Err())
			configure(root, newPair, encrypted("new"))
			for _, s := range segments {
				plugins[0].Verify(t, s)
				plugins[1].Verify(t, s)
			}
		})
	}
}
