package records

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// JSON is a record as consume and cat print it, and as produce reads it. Its bytes are base64, and its time is Unix milliseconds.
type JSON struct {
	Topic     string       `json:"topic"`
	Partition int32        `json:"partition"`
	Offset    int64        `json:"offset"`
	Timestamp int64        `json:"timestamp"`
	Key       []byte       `json:"key"`
	Value     []byte       `json:"value"`
	Headers   []JSONHeader `json:"headers"`
	// These are added by consume --schema-registry-url, and produce passes over them.
	DecodedKey   *Decoded `json:"decodedKey,omitempty"`
	DecodedValue *Decoded `json:"decodedValue,omitempty"`
}

// A JSONHeader is part of a JSON.
type JSONHeader struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// AsJSON returns a record in the form for JSON.
func AsJSON(r *kgo.Record) JSON {
	record := JSON{
		Topic:     r.Topic,
		Partition: r.Partition,
		Offset:    r.Offset,
		Timestamp: r.Timestamp.UnixMilli(),
		Key:       r.Key,
		Value:     r.Value,
		Headers:   []JSONHeader{},
	}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, JSONHeader(header))
	}
	return record
}

// An Input says how a line becomes a record.
type Input struct {
	// JSON says that each line is a JSON, whose topic, partition and offset are passed over.
	JSON bool
	// Key is that of every record, or nil for none.
	Key []byte
	// KeySeparator, if it is not empty, ends the key with which each line begins.
	KeySeparator string
	// Tombstones makes an empty value null.
	Tombstones bool
	// Headers are added to every record.
	Headers []kgo.RecordHeader
}

// record keeps no reference to line. Its errors repeat none of it.
func (in *Input) record(line []byte) (*kgo.Record, error) {
	if in.JSON {
		return in.recordFromJSON(line)
	}
	record := &kgo.Record{Key: in.Key, Value: append([]byte{}, line...), Headers: in.Headers}
	if in.KeySeparator != "" {
		var found bool
		record.Key, record.Value, found = bytes.Cut(record.Value, []byte(in.KeySeparator))
		if !found {
			return nil, fmt.Errorf("it has no %q to end its key", in.KeySeparator)
		}
	}
	if in.Tombstones && len(record.Value) == 0 {
		record.Value = nil
	}
	return record, nil
}

func (in *Input) recordFromJSON(line []byte) (*kgo.Record, error) {
	// Unknown fields and a missing value are refused, or JSON of some other form would become a tombstone.
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil || fields["value"] == nil {
		return nil, errors.New(`it is not one JSON object with a "value", as consume --json prints`)
	}
	var parsed JSON
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&parsed); err != nil {
		if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
			return nil, errors.New("its key, its value and its headers' values must be base64")
		}
		return nil, fmt.Errorf("it is not a record as consume --json prints it: %w", err)
	}

	record := &kgo.Record{Key: parsed.Key, Value: parsed.Value}
	if parsed.Timestamp > 0 {
		record.Timestamp = time.UnixMilli(parsed.Timestamp)
	}
	for _, header := range parsed.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader(header))
	}
	record.Headers = slices.Concat(record.Headers, in.Headers)
	return record, nil
}
