package segment_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func TestDamageGivesAnErrorThatNamesTheObjectOrTheRightBytes(t *testing.T) {
	for form, format := range forms(100) {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			bucket := storetest.NewMemory()
			c := sample(250)
			write(t, bucket, format, c)
			for key, sound := range bucket.Objects() {
				noticed := 0
				try := func(what string, damaged []byte) {
					bucket.Set(key, damaged)
					got, err := readAll(bucket, name)
					if err == nil {
						require.True(t, c.equal(got), "%s of %s gave wrong bytes", what, key)
						return
					}
					noticed++
					require.ErrorContains(t, err, key, what)
					require.True(t, bytes.HasPrefix(c.log, got.log), "%s of %s gave wrong bytes before its error", what, key)
				}
				for at := range sound {
					for _, mask := range []byte{1, 1 << (1 + at%7)} {
						flipped := slices.Clone(sound)
						flipped[at] ^= mask
						try(fmt.Sprintf("flipping %#x at byte %d", mask, at), flipped)
					}
					try(fmt.Sprint("a cut at byte ", at), sound[:at])
				}
				try("a byte more", append(slices.Clone(sound), 0))
				assert.Greater(t, noticed, 2*len(sound))
				bucket.Set(key, sound)
			}
		})
	}
}

// hostile returns a manifest with no checksums of Yarder's, which an attacker would leave out.
func hostile(chunks string, compression bool, indexSize int64) string {
	index := fmt.Sprintf(`{"position": 0, "size": %d}`, indexSize)
	return fmt.Sprintf(`{"version": "1", "compression": %t, "chunkIndex": {%s}, "segmentIndexes":
		{"offset": %[3]s, "timestamp": %[3]s, "producerSnapshot": %[3]s, "leaderEpoch": %[3]s, "transaction": null}}`,
		compression, chunks, index)
}

func zstdOf(t testing.TB, data []byte) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithSingleSegment(true))
	require.NoError(t, err)
	return encoder.EncodeAll(data, nil)
}

func TestAHostileManifestCannotMakeAReaderAllocateWithoutBound(t *testing.T) {
	bomb := zstdOf(t, make([]byte, 200<<20))
	variable := func(chunkSize, fileSize int64, sizes []byte) string {
		return fmt.Sprintf(`"type": "variable", "originalChunkSize": %d, "originalFileSize": %d, "transformedChunks": %q`,
			chunkSize, fileSize, base64.StdEncoding.EncodeToString(sizes))
	}
	oneChunk := zstdOf(t, []byte{0, 0, 0, 1, 0, 0, byte(len(bomb) >> 8), byte(len(bomb))})
	const small = `"type": "fixed", "originalChunkSize": 1, "originalFileSize": 0, ` +
		`"transformedChunkSize": 1, "finalTransformedChunkSize": 0`
	var epochs strings.Builder
	for epoch := range 1_000_000 {
		fmt.Fprintf(&epochs, `"%d":0,`, epoch)
	}
	manyEpochs := `{"version": "1", "remoteLogSegmentMetadata": {"segmentLeaderEpochs": {` + epochs.String() + `"-1":0}}}`
	for what, manifest := range map[string]string{
		"two thousand million chunks": hostile(variable(1, 1<<31-1, bomb), true, 0),
		"chunk sizes that are a bomb": hostile(variable(1024, 1<<30, bomb), true, 0),
		"one chunk of 2 GiB":          hostile(variable(1<<31-1, 1<<31-1, oneChunk), true, 0),
		"a chunk that is a bomb":      hostile(variable(1<<20, 1<<20, oneChunk), true, 0),
		"a chunk just over the limit": hostile(variable(segment.MaxChunkSize+1, 1<<30, oneChunk), true, 0),
		"an index of a terabyte":      hostile(small, false, 1<<40),
		"an index that is not there":  hostile(small, false, 250<<20),
		"negative sizes":              hostile(variable(-1, -1, nil), true, -1),
		"deep nesting":                strings.Repeat("[", 1<<20),
		"a manifest of 100 MiB":       strings.Repeat(" ", 100<<20),
		"a million epochs":            manyEpochs,
	} {
		bucket := storetest.NewMemory()
		bucket.Set(name.Manifest(), []byte(manifest))
		bucket.Set(name.Log(), bomb)
		bucket.Set(name.Indexes(), []byte("x"))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readAll(bucket, name)
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, name.String(), what)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20+64*min(len(manifest), 16<<20)), what)
	}
}

func TestANewerFormatIsRefusedAndUnknownFieldsAreNot(t *testing.T) {
	bucket := storetest.NewMemory()
	write(t, bucket, segment.Format{}, sample(10))
	sound := string(bucket.Objects()[name.Manifest()])
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(sound), "", " "))
	for manifest, want := range map[string]string{
		strings.Replace(sound, `"version":"1"`, `"version":"2"`, 1): `version "2"`,
		strings.Replace(sound, `"version":1`, `"version":2`, 1):     "checksums have version 2",
		strings.Replace(sound, `{`, `{"later":[1],`, 1):             "",
		indented.String(): "",
	} {
		bucket.Set(name.Manifest(), []byte(manifest))
		_, err := readAll(bucket, name)
		if want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func FuzzSegment(f *testing.F) {
	for _, form := range []string{"plain", "compressed"} {
		bucket := storetest.NewMemory()
		write(f, bucket, forms(100)[form], sample(250))
		objects := bucket.Objects()
		withoutChecksums := bytes.Replace(objects[name.Manifest()], []byte(`"yarder"`), []byte(`"other"`), 1)
		f.Add(withoutChecksums, objects[name.Log()], objects[name.Indexes()])
	}
	f.Fuzz(func(t *testing.T, manifest, log, indexes []byte) {
		bucket := storetest.NewMemory()
		bucket.Set(name.Manifest(), manifest)
		bucket.Set(name.Log(), log)
		bucket.Set(name.Indexes(), indexes)
		if _, err := readAll(bucket, name); err != nil {
			assert.ErrorContains(t, err, name.String())
			assert.NotContains(t, err.Error(), "panic")
		}
	})
}
