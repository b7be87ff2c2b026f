package journal

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

func drawRows(t *rapid.T) catalog.Rows {
	rows := catalog.Rows{
		Table:   rapid.String().Draw(t, "table"),
		Columns: rapid.SliceOfN(rapid.String(), 1, 4).Draw(t, "columns"),
		Deleted: rapid.Bool().Draw(t, "deleted"),
	}
	isInteger := rapid.SliceOfN(rapid.Bool(), len(rows.Columns), len(rows.Columns)).Draw(t, "types")
	for i := range len(rows.Columns) * rapid.IntRange(1, 5).Draw(t, "rows") {
		var value any
		switch {
		case isInteger[i%len(isInteger)]:
			value = rapid.Int64().Draw(t, "number")
		case rapid.Bool().Draw(t, "is not NULL"):
			value = []byte(rapid.String().Draw(t, "bytes"))
		}
		rows.Values = append(rows.Values, value)
	}
	return rows
}

func encodeAll(t require.TestingT, header Header, all ...catalog.Rows) []byte {
	var data bytes.Buffer
	require.NoError(t, new(encoder).encode(&data, header, func(visit func(catalog.Rows) error) (err error) {
		for _, rows := range all {
			err = errors.Join(err, visit(rows))
		}
		return err
	}))
	return data.Bytes()
}

func decodeAll(data []byte) (header Header, all []catalog.Rows, err error) {
	header, err = decode(bytes.NewReader(data), func(rows catalog.Rows) error {
		all = append(all, rows)
		return nil
	})
	return header, all, err
}

func TestRowsComeBackAsTheyWereWrittenOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		header := Header{Cluster: "cluster", Number: rapid.Int64().Draw(t, "number")}
		written := rapid.SliceOfN(rapid.Custom(drawRows), 1, 3).Draw(t, "sections")
		data := encodeAll(t, header, written...)
		gotHeader, got, err := decodeAll(data)
		require.NoError(t, err)
		require.Equal(t, header, gotHeader)
		require.Equal(t, written, got)

		at := rapid.IntRange(0, len(data)-1).Draw(t, "place of the damage")
		_, _, err = decodeAll(data[:at])
		require.Error(t, err)

		// A few bits of a zstd frame mean nothing.
		data[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		gotHeader, got, err = decodeAll(data)
		require.NotErrorIs(t, err, errNewerFormat)
		if err == nil {
			require.Equal(t, header, gotHeader)
			require.Equal(t, written, got)
		}
	})
}

func TestAFileOfANewerSchemaIsRefusedAndIsNoDamage(t *testing.T) {
	_, err := check(bytes.NewReader(encodeAll(t, Header{SchemaVersion: 1000})))
	require.ErrorIs(t, err, errNewerFormat)
	_, isDamage := problemOf("key", err)
	assert.False(t, isDamage)
}

func FuzzParseRows(f *testing.F) {
	f.Add([]byte("\x02t\x00\x04\x02\x02a\x00\x0e\x02b\x01\x02x"))
	f.Fuzz(func(t *testing.T, section []byte) {
		rows, err := parseRows(section)
		if err != nil {
			return
		}
		_, again, err := decodeAll(encodeAll(t, Header{}, rows))
		require.NoError(t, err)
		assert.Equal(t, []catalog.Rows{rows}, again)
	})
}
