package plugin_test

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

func TestYarderAndAivenReadEachOthersSegments(t *testing.T) {
	t.Parallel()
	forms := rig.Forms(t)
	forms["compressed by heuristic"] = map[string]string{"compression.enabled": "true", "compression.heuristic.enabled": "true"}
	forms["with custom metadata"] = map[string]string{"custom.metadata.fields.include": "REMOTE_SIZE,OBJECT_PREFIX,OBJECT_KEY"}
	yarder, aiven := jvm.Start(t, jvm.Options{}), jvm.Start(t, jvm.Options{Aiven: true})

	for name, form := range forms {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			settings := rig.Merge(directory(t, root), form, map[string]string{"chunk.size": "65536", "key.prefix": "tiered/"})
			require.NoError(t, yarder.Configure(settings))
			require.NoError(t, aiven.Configure(settings))

			for _, pair := range [][2]*jvm.Driver{{yarder, aiven}, {aiven, yarder}} {
				writer, reader := pair[0], pair[1]
				for i, size := range []int64{300, 65536, 2 * 65536, 1_000_003} {
					s := jvm.NewSegment(t, size)
					s.Transactions = i%2 == 0
					require.NoError(t, writer.Copy(s))
					assert.Equal(t, name == "with custom metadata", len(s.Custom) > 0)
					reader.Verify(t, s)

					middle, err := reader.ReadAll(jvm.Order{Op: "fetch", Segment: s, Start: size / 3, End: new(size - 2)})
					require.NoError(t, err)
					assert.Equal(t, s.File(t, ".log")[size/3:size-1], middle)
					require.NoError(t, reader.Do(jvm.Order{Op: "delete", Segment: s}).Err())
				}
			}

			require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				assert.True(t, err != nil || entry.IsDir(), "%s was not deleted", path)
				return err
			}))
			require.NoError(t, yarder.Do(jvm.Order{Op: "close"}).Err())
		})
	}
}

func TestCustomMetadataFindsASegmentAfterThePrefixChanges(t *testing.T) {
	t.Parallel()
	settings := rig.Merge(directory(t, t.TempDir()), map[string]string{
		"chunk.size":                     "65536",
		"custom.metadata.fields.include": "OBJECT_PREFIX,OBJECT_KEY",
		"key.prefix":                     "old/",
	})
	yarder, aiven := start(t, jvm.Options{}, settings), start(t, jvm.Options{Aiven: true}, settings)
	segments := []*jvm.Segment{jvm.NewSegment(t, 1000), jvm.NewSegment(t, 2000)}
	require.NoError(t, yarder.Copy(segments[0]))
	require.NoError(t, aiven.Copy(segments[1]))

	require.NoError(t, yarder.Configure(rig.Merge(settings, map[string]string{"key.prefix": "new/"})))
	for _, s := range segments {
		yarder.Verify(t, s)
		require.NoError(t, yarder.Do(jvm.Order{Op: "delete", Segment: s}).Err())
		assert.Equal(t, "RemoteResourceNotFoundException", yarder.Do(fetchOf(s)).Thrown)
	}
}
