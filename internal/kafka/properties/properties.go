// Package properties reads Kafka's own properties files, a broker's and a client's, as Kafka does.
// No error repeats a value, since any may be a secret.
package properties

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
)

const maxFile = 4 << 20

// A File is keys and their values, with placeholders not yet resolved.
type File map[string]string

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, maxFile)
	}
	return data, err
}

// Load reads a file of a broker's or a client's.
func Load(path string) (File, error) { return load(path, properties.ISO_8859_1) }

// LoadUTF8 reads a file of secrets, in the encoding that Kafka's file provider takes.
func LoadUTF8(path string) (File, error) { return load(path, properties.UTF8) }

func load(path string, encoding properties.Encoding) (File, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	f, err := parse(data, encoding)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

var (
	lineEnds     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	faultyLineAt = regexp.MustCompile(`Line (\d+)`)
)

func parse(data []byte, encoding properties.Encoding) (_ File, err error) {
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) { // as PowerShell saves it
		if data, err = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data); err != nil {
			return nil, err
		}
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it holds NUL bytes; save it as plain text, in UTF-8 or ISO-8859-1")
	}
	text := lineEnds.Replace(strings.TrimPrefix(string(data), "\ufeff")) + "\n\n" // Java lets a file end in a backslash
	parsed, err := (&properties.Loader{Encoding: encoding, DisableExpansion: true}).LoadBytes([]byte(text))
	if err != nil {
		return nil, fmt.Errorf(`%s is malformed; a backslash is written \\, and \u takes four hex digits`, strings.ToLower(cmp.Or(faultyLineAt.FindString(err.Error()), "a line")))
	}
	return parsed.Map(), nil
}

// Under returns the values whose keys begin with prefix, without it, and with their placeholders resolved.
func (f File) Under(prefix string) (values map[string]string, err error) {
	values = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			if values[name], err = f.resolve(f[key]); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return values, nil
}

// Plugin returns the settings that a broker gives its tiering plugin.
func (f File) Plugin() (map[string]string, error) {
	prefix := cmp.Or(strings.TrimSpace(f["remote.log.storage.manager.impl.prefix"]), "rsm.config.")
	values, err := f.Under(prefix)
	if err == nil && len(values) == 0 {
		err = fmt.Errorf("no key begins with %s; is it the server.properties of a broker that tiers?", prefix)
	}
	return values, err
}

// A placeholder is ${provider:key} or ${provider:path:key}.
var placeholder = regexp.MustCompile(`\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}`)

const providers = "org.apache.kafka.common.config.provider."

// usualProviders serve where a file does not declare its own, which may be on the broker's command line.
var usualProviders = map[string]string{"env": providers + "EnvVarConfigProvider", "file": providers + "FileConfigProvider", "dir": providers + "DirectoryConfigProvider"}

func (f File) resolve(value string) (_ string, err error) {
	return placeholder.ReplaceAllStringFunc(value, func(text string) string {
		match := placeholder.FindStringSubmatch(text)
		class := cmp.Or(strings.TrimSpace(f["config.providers."+match[1]+".class"]), usualProviders[match[1]])
		if class == "" { // then Kafka takes it for text too
			return text
		}
		resolved, failure := provide(class, match[2], match[3])
		err = cmp.Or(err, failure)
		return resolved
	}), err
}

func provide(class, path, key string) (string, error) {
	switch class {
	case usualProviders["env"]:
		if value, ok := os.LookupEnv(key); ok {
			return value, nil
		}
		return "", fmt.Errorf("it needs the environment variable %s, which is not set", key)
	case usualProviders["file"]:
		other, err := LoadUTF8(path)
		if value, ok := other[key]; ok || err != nil {
			return value, err
		}
		return "", fmt.Errorf("it needs the key %s in %s, which has none", key, path)
	case usualProviders["dir"]:
		data, err := readFile(filepath.Join(path, key))
		return string(data), err
	}
	return "", fmt.Errorf("it needs the provider %s, and only Kafka's own for the environment, files and directories are known here", class)
}
