package wal

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeysOfSuccessiveFilesAreSpread(t *testing.T) {
	firstLetters := map[byte]int{}
	for id := range int64(3200) {
		key := newKey(0, id)
		require.Equal(t, Prefix, path.Dir(key)+"/", "a file on the disk is named by the key's last part")
		require.Equal(t, ".wal", path.Ext(key))
		firstLetters[strings.TrimPrefix(key, Prefix)[0]]++
	}
	assert.Len(t, firstLetters, 32)
}

func TestKeysOfBothFormsGiveTheirID(t *testing.T) {
	for key, want := range map[string]int64{
		newKey(0, 1<<40):                        1 << 40,
		"wal/00000000000000000042-k3zq7m2a.wal": 42,
		"wal/23456723-00000000000000000042.wal": 42,
	} {
		id, ok := ParseKey(key)
		assert.True(t, ok, key)
		assert.Equal(t, want, id, key)
	}

	invalid := []string{"", "wal/notes.wal", "wal/k3zq7m2a-99999999999999999999.wal", "t/" + newKey(0, 1), newKey(0, 1) + ".spare"}
	for _, key := range invalid {
		_, ok := ParseKey(key)
		assert.False(t, ok, key)
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add("wal/00000000000000000042-k3zq7m2a.wal")
	f.Add("wal/k3zq7m2a-00000000000000000042.wal")
	f.Fuzz(func(t *testing.T, key string) {
		if id, ok := ParseKey(key); ok {
			require.Contains(t, key, fmt.Sprintf("%020d", id))
		}
	})
}
