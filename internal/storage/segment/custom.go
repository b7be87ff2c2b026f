package segment

import (
	"encoding/binary"
	"errors"
	"slices"
)

// A CustomField is a field of the custom metadata that Kafka stores for a
// segment. Its value is its tag.
type CustomField int

// The fields.
const (
	RemoteSize CustomField = iota
	ObjectPrefix
	ObjectKey
)

// CustomFieldNames holds the settings' name for each field, by tag.
var CustomFieldNames = []string{"REMOTE_SIZE", "OBJECT_PREFIX", "OBJECT_KEY"}

func (f CustomField) String() string { return CustomFieldNames[f] }

// EncodeCustom returns the wanted fields in at most limit bytes, or nil for none.
// It leaves out the highest tags until the rest fit, and returns those too.
func EncodeCustom(wanted []CustomField, name Name, remoteSize int64, limit int) (data []byte, leftOut []CustomField) {
	fields := slices.Compact(slices.Sorted(slices.Values(wanted)))
	for n := len(fields); n > 0; n-- {
		data = encodeFields(fields[:n], name, remoteSize)
		if len(data) <= limit {
			return data, fields[n:]
		}
	}
	return nil, fields
}

// encodeFields writes Kafka's tagged fields: their count, and then the tag, size and value of each.
func encodeFields(fields []CustomField, name Name, remoteSize int64) []byte {
	data := binary.AppendUvarint(nil, uint64(len(fields)))
	for _, field := range fields {
		var value []byte
		switch field {
		case RemoteSize:
			value = binary.AppendVarint(nil, remoteSize)
		case ObjectPrefix:
			value = compactString(name.Prefix)
		case ObjectKey:
			value = compactString(name.Key)
		}
		data = binary.AppendUvarint(data, uint64(field))
		data = binary.AppendUvarint(data, uint64(len(value)))
		data = append(data, value...)
	}
	return data
}

func compactString(s string) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(s))+1), s...)
}

var errCustom = errors.New("the segment's custom metadata is malformed")

// WithCustom returns n with the prefix and key that data records in place of its own.
func (n Name) WithCustom(data []byte) (Name, error) {
	if len(data) == 0 {
		return n, nil
	}
	count, data, ok := cutUvarint(data)
	if !ok {
		return Name{}, errCustom
	}
	for range count {
		tag, value, rest, ok := cutField(data)
		if !ok {
			return Name{}, errCustom
		}
		switch tag {
		case uint64(ObjectPrefix):
			n.Prefix, ok = parseCompactString(value)
		case uint64(ObjectKey):
			n.Key, ok = parseCompactString(value)
		}
		if !ok {
			return Name{}, errCustom
		}
		data = rest
	}
	return n, nil
}

func cutField(data []byte) (tag uint64, value, rest []byte, ok bool) {
	tag, data, ok = cutUvarint(data)
	if !ok {
		return 0, nil, nil, false
	}
	size, data, ok := cutUvarint(data)
	if !ok || size > uint64(len(data)) {
		return 0, nil, nil, false
	}
	return tag, data[:size], data[size:], true
}

func cutUvarint(data []byte) (value uint64, rest []byte, ok bool) {
	value, n := binary.Uvarint(data)
	return value, data[max(n, 0):], n > 0
}

func parseCompactString(data []byte) (string, bool) {
	size, text, ok := cutUvarint(data)
	return string(text), ok && size == uint64(len(text))+1
}
