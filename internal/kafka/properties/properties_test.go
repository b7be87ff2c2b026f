package properties

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/magiconair/properties"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	_ "github.com/yarder-project/yarder/test/seeded"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func plugin(t *testing.T, text string) (map[string]string, error) {
	file, err := Load(saved(t, text))
	if err != nil {
		return nil, err
	}
	return file.Plugin()
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	t.Setenv("BUCKET", "logs")
	text := "rsm.config.a = ${env:BUCKET}\n" +
		"# no\\\n! no\n" +
		"rsm.config.b: one,\\\n    two\n" +
		"  rsm.config.c C:\\\\keys\\u00e9\n" +
		"other=${env:UNSET}\n" +
		"rsm.config.d=${file:" + saved(t, "secret=sé\r\n") + ":secret}/${not:provided}\n"
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)

	for _, variant := range []string{
		text,
		windows,
		"\ufeff" + windows,
		wide,
		strings.ReplaceAll(text, "\n", "\r"),
		strings.TrimSpace(text),
		strings.TrimSpace(text) + `\`,
	} {
		values, err := plugin(t, variant)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"a": "logs", "b": "one,two", "c": `C:\keysé`, "d": "sé/${not:provided}"}, values)
	}
}

func TestAnErrorNamesItsCauseAndNoValue(t *testing.T) {
	for text, cause := range map[string]string{
		"a=hunter2\n":                                                "no key begins with rsm.config.",
		"\nrsm.config.a=hunter2\\users":                              "line 2 is malformed",
		"rsm.config.a=hunter2${env:NO_SUCH}":                         "rsm.config.a: it needs the environment variable NO_SUCH",
		"rsm.config.a=hunter2${file:/no/such:k}":                     "/no/such",
		"config.providers.v.class=Vault\nrsm.config.a=hunter2${v:k}": "the provider Vault",
		"r\x00s\x00hunter2":                                          "NUL bytes",
		strings.Repeat("hunter2", maxFile/6):                         "larger than the limit",
	} {
		_, err := plugin(t, text)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestWhatJavaWouldEscapeComesBack(t *testing.T) {
	escaped := func(text string) (out string) {
		for _, r := range text {
			if 'a' <= r && r <= 'z' {
				out += string(r)
			} else {
				out += fmt.Sprintf(`\u%04x`, r)
			}
		}
		return out
	}
	word := rapid.StringOfN(rapid.RuneFrom([]rune("abu \t\n=:#!\\é€$}{")), 1, 8, -1)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(word, word).Draw(t, "values")
		separator := rapid.SampledFrom([]string{"=", ":", " ", " = ", "=\\\n  "}).Draw(t, "separator")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\n\n#\n"}).Draw(t, "end")
		var text string
		for key, value := range want {
			text += escaped(key) + separator + escaped(value) + end
		}

		got, err := parse([]byte(text), properties.ISO_8859_1)
		require.NoError(t, err)
		assert.Equal(t, File(want), got)
	})
}

func FuzzParse(f *testing.F) {
	f.Add("a=b\\\n c\r\nd:\\u0041")
	f.Add("\xff\xfea\x00")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse([]byte(text), properties.ISO_8859_1)
		assert.NotEqual(t, file == nil, err == nil)
		jaasOptions(text)
	})
}
