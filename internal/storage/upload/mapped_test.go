package upload_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/upload"
)

func TestAMappedRangeHasTheFilesBytesOrIsRefused(t *testing.T) {
	const (
		fileSize = 3<<20 + 100
		skipped  = 1000
		offset   = 12345
		size     = fileSize - skipped - offset
	)
	content := make([]byte, fileSize)
	rand.Read(content)

	for name, cutTo := range map[string]int64{
		"whole":                fileSize,
		"cut in its last page": fileSize - 1,
		"cut by whole pages":   1 << 20,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "log")
			require.NoError(t, os.WriteFile(path, content, 0o600))
			file, err := os.Open(path)
			require.NoError(t, err)
			defer file.Close()

			var seen []byte
			section := io.NewSectionReader(file, skipped, fileSize-skipped)
			worked := upload.WithMapped(section, offset, size, func(mapped []byte) {
				require.NoError(t, os.Truncate(path, cutTo))
				seen = bytes.Clone(mapped)
			})

			require.Equal(t, cutTo == fileSize, worked)
			if worked {
				assert.True(t, bytes.Equal(content[skipped+offset:], seen))
			}
		})
	}
}
