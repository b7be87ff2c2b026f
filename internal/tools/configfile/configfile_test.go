package configfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	_ "github.com/yarder-project/yarder/test/seeded"
)

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	text := "# A broker.\nrack: &zone 010\nlisten: :9092 # All addresses.\n" +
		"super-user:\n  - User:CN=é,O=b\n  - *zone\nhttp: ''\ndata: >\n  /a b\n"
	want := []Setting{
		{Key: "rack", Line: 2, Values: []string{"010"}},
		{Key: "listen", Line: 3, Values: []string{":9092"}},
		{Key: "super-user", Line: 4, Values: []string{"User:CN=é,O=b", "010"}, IsList: true},
		{Key: "http", Line: 7, Values: []string{""}},
		{Key: "data", Line: 8, Values: []string{"/a b"}},
	}
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)

	for _, variant := range []string{text, windows, "\ufeff" + windows, wide, strings.TrimSpace(text), text + "---\n", "--- " + text} {
		settings, err := Parse([]byte(variant))
		require.NoError(t, err)
		assert.Equal(t, want, settings)
	}
}

func TestAFileWithNoSettingsIsNoMistake(t *testing.T) {
	for _, text := range []string{"# rack: a\n", "---\n", "{}"} {
		settings, err := Parse([]byte(text))
		require.NoError(t, err)
		assert.Empty(t, settings)
	}
}

func TestAnErrorNamesItsCauseAndNoValue(t *testing.T) {
	multiplied := "a: &a [" + strings.Repeat("hunter2,", maxValues/2+1) + "]\nb: *a"
	for text, cause := range map[string]string{
		"\n":                                 "the file is empty",
		"```\na: hunter2\n```":               "remove any ```",
		"rack=hunter2":                       `line 1: each line must be "name: value"`,
		"a: b\nrack:hunter2\nc: d":           "with a space after the colon",
		"a: hunter2\n\na: hunter2":           "line 3: a is already set on line 1",
		"tls:\n  key: hunter2":               "tls has keys under it",
		"a:\n- b\n- User: hunter2":           "line 3: a has keys under it",
		"a: [[hunter2]]":                     "a list inside its list",
		"a:\nb: hunter2":                     "line 1: a has no value",
		"a: !hunter2 x":                      "has a YAML tag",
		"a: *hunter2":                        "begins with *",
		"a: &a [*a, hunter2]":                "a list inside its list",
		"a:\n\t- hunter2":                    "line 2",
		"postgres://u:hunter2@h: x":          "line 1: what is before the colon is not a flag's name",
		"a: b\n---\nc: hunter2":              "line 3: a second YAML document",
		"a: hunter2\xe9\n":                   "UTF-8",
		multiplied:                           "limit of 10000 values",
		strings.Repeat("#hunter2", MaxBytes): "limit of 1 MiB",
	} {
		path := filepath.Join(t.TempDir(), "yarder.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := Load(path)
		require.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, path)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestWhatIsWrittenComesBackWithItsLine(t *testing.T) {
	// The bare values are ones that YAML would turn into numbers, times or booleans.
	bare := rapid.SampledFrom([]string{"no", "True", "010", "1e3", "0x1F", "1.10", "2026-03-01", "1_000", "12:30", ".inf"})
	quoted := rapid.StringOf(rapid.RuneFrom([]rune("a1 \t:#,-[]{}&*!|>'\"%@\\é€")))
	value := func(t *rapid.T) (text, written string) {
		switch rapid.IntRange(0, 2).Draw(t, "style") {
		case 0:
			text = bare.Draw(t, "bare")
			return text, text
		case 1:
			text = quoted.Draw(t, "single")
			return text, "'" + strings.ReplaceAll(text, "'", "''") + "'"
		}
		text = quoted.Draw(t, "double")
		return text, strconv.Quote(text)
	}

	rapid.Check(t, func(t *rapid.T) {
		var want []Setting
		lines := []string{"# A broker."}
		for i := range rapid.IntRange(0, 6).Draw(t, "settings") {
			lines = append(lines, rapid.SliceOfN(rapid.SampledFrom([]string{"", "# a: b"}), 0, 2).Draw(t, "filler")...)
			setting := Setting{Key: fmt.Sprint("key-", i), Line: len(lines) + 1, IsList: rapid.Bool().Draw(t, "list")}
			count := 1
			if setting.IsList {
				count = rapid.IntRange(0, 3).Draw(t, "values")
			}
			var items []string
			for range count {
				text, written := value(t)
				setting.Values = append(setting.Values, text)
				items = append(items, written)
			}

			switch {
			case !setting.IsList:
				lines = append(lines, setting.Key+": "+items[0])
			case count == 0 || rapid.Bool().Draw(t, "brackets"):
				lines = append(lines, setting.Key+": ["+strings.Join(items, ", ")+"]")
			default:
				lines = append(lines, setting.Key+":")
				for _, item := range items {
					lines = append(lines, "  - "+item)
				}
			}
			want = append(want, setting)
		}

		got, err := Parse([]byte(strings.Join(lines, rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end"))))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}

func FuzzParse(f *testing.F) {
	f.Add("a: &x b\nc: [*x, 'd']\ne:\n  - |\n    f\n---\n")
	f.Add("\xff\xfea\x00:\x00 \x00b\x00")
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := Parse([]byte(text))
		if err != nil {
			assert.Empty(t, settings)
		}
		seen := map[string]bool{}
		for _, setting := range settings {
			assert.False(t, seen[setting.Key], "a key is there twice")
			assert.Positive(t, setting.Line)
			assert.True(t, setting.IsList || len(setting.Values) == 1)
			seen[setting.Key] = true
		}
	})
}
