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
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
)

const maxFile = 4 << 20

// A File is keys and their values, with placeholders not yet resolved.
type File map[string]string

// readFile reads a file of up to maxFile bytes.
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

// Load reads a broker's or a client's file, which Java takes to be in ISO-8859-1.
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
	lineEnds   = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	lineNumber = regexp.MustCompile(`Line (\d+)`)

	utf16LittleEndianBOM = []byte{0xff, 0xfe}
	utf16BigEndianBOM    = []byte{0xfe, 0xff}
)

func parse(data []byte, encoding properties.Encoding) (_ File, err error) {
	// PowerShell saves text as UTF-16.
	if bytes.HasPrefix(data, utf16LittleEndianBOM) || bytes.HasPrefix(data, utf16BigEndianBOM) {
		data, err = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data)
		if err != nil {
			return nil, err
		}
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it holds NUL bytes; save it as plain text, in UTF-8 or ISO-8859-1")
	}

	text := strings.TrimPrefix(string(data), "\ufeff")
	text = lineEnds.Replace(text)
	// Java lets a file end in a backslash, so that continuation is given an empty line.
	text += "\n\n"

	loader := properties.Loader{Encoding: encoding, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(text))
	if err != nil {
		// Only the line's number is taken from the library's error, which could quote a secret.
		where := strings.ToLower(cmp.Or(lineNumber.FindString(err.Error()), "a line"))
		return nil, fmt.Errorf(`%s is malformed; a backslash is written \\, and \u takes four hex digits`, where)
	}
	return parsed.Map(), nil
}

// Under returns the values whose keys begin with prefix, without it, and with their placeholders resolved.
func (f File) Under(prefix string) (values map[string]string, err error) {
	values = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		name, ok := strings.CutPrefix(key, prefix)
		if !ok {
			continue
		}
		values[name], err = f.resolve(f[key])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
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
