package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/monitor"
)

const (
	// maxPreview is how many bytes of a key or a value a record's line in a list has.
	maxPreview = 160
	// maxHeaders bounds the headers that are shown of one record.
	maxHeaders = 50
)

// A record is as much of one as a page shows.
type record struct {
	Partition  int32
	Offset     int64
	Time       time.Time
	Key, Value field
	Headers    []header
	// MoreHeaders says that some were left out, and Omitted is the size of a record that is too large to be read.
	MoreHeaders bool
	Omitted     int64
	// Transaction is "aborted", "open" while the record is past the last stable offset, or "".
	Transaction string
}

type header struct{ Key, Value field }

// newRecord copies up to maxBytes of the value, a quarter as much of the key, and half as much of the headers together.
func newRecord(partition int32, r batch.Record, maxBytes int) record {
	kept := record{
		Partition: partition,
		Offset:    r.Offset,
		Time:      time.UnixMilli(r.Timestamp).UTC(),
		Key:       newEncodedField(r.Key, maxBytes/4),
		Value:     newEncodedField(r.Value, maxBytes),
		Omitted:   r.Omitted,
	}
	room := maxBytes / 2
	for key, value := range r.Headers {
		if room <= 0 || len(kept.Headers) == maxHeaders {
			kept.MoreHeaders = true
			break
		}
		h := header{Key: newField(key, maxPreview), Value: newField(value, maxPreview)}
		room -= len(h.Key.data) + len(h.Value.data)
		kept.Headers = append(kept.Headers, h)
	}
	return kept
}

// A field is the beginning of a key or a value.
type field struct {
	data []byte
	Size int64
	Null bool
	// Schema is nil unless the field names one.
	Schema *encoding
}

// Readable returns the field as its schema gives it, if it has been decoded, or else the field itself.
func (f field) Readable() field {
	if f.Schema != nil && f.Schema.Decoded != nil {
		return *f.Schema.Decoded
	}
	return f
}

func newField(data []byte, maxBytes int) field {
	end := min(len(data), maxBytes)
	// Text that is cut inside a character would look binary.
	for back := 0; back < utf8.UTFMax-1 && end < len(data) && !utf8.RuneStart(data[end]); back++ {
		end--
	}
	return field{data: bytes.Clone(data[:end]), Size: int64(len(data)), Null: data == nil}
}

// Shown returns how many of the bytes there are to show.
func (f field) Shown() int64 { return int64(len(f.data)) }

// Kind returns "JSON", "text" or "binary".
func (f field) Kind() string {
	switch {
	case !f.isText():
		return "binary"
	case f.isJSON():
		return "JSON"
	default:
		return "text"
	}
}

func (f field) isText() bool {
	const escape = 0x1b // Logs have it for their colours.
	isBinary := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) && r != escape }
	return utf8.Valid(f.data) && !bytes.ContainsFunc(f.data, isBinary)
}

// isJSON reports whether the field is an object or an array, as far as it has been kept.
func (f field) isJSON() bool {
	text := bytes.TrimSpace(f.data)
	if len(text) == 0 || (text[0] != '{' && text[0] != '[') {
		return false
	}
	if f.Shown() == f.Size {
		return json.Valid(text)
	}
	err := json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage))
	return errors.Is(err, io.ErrUnexpectedEOF)
}

// Preview returns one line.
func (f field) Preview() string {
	start := newField(f.data, maxPreview).data
	line := "0x" + hex.EncodeToString(start)
	if f.isText() {
		line = monitor.Visible(strings.Join(strings.Fields(string(start)), " "))
	}
	if int64(len(start)) < f.Size {
		return line + "…"
	}
	return line
}

// Spans returns the field as a page shows it in full.
func (f field) Spans() []span {
	switch f.Kind() {
	case "binary":
		return []span{{Text: hex.Dump(f.data)}}
	case "JSON":
		return formatJSON(string(f.data))
	default:
		return []span{{Text: monitor.Visible(string(f.data))}}
	}
}
