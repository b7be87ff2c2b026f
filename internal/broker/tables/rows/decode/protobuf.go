package decode

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

// An occurrence is one field as it is on the wire. A field may occur in any place and any number of times, so a message is read in two
// passes: the first finds the occurrences, and the second reads them field by field.
type occurrence struct {
	// field is an index into protoMessage.fields.
	field  int32
	wire   protowire.Type
	number uint64
	data   []byte
}

var errNotProtobuf = errors.New("a field is cut off or malformed")

// readOccurrence reads the field that a message begins with. The size is negative if it is malformed.
func readOccurrence(message []byte) (number protowire.Number, o occurrence, size int) {
	number, wire, tagSize := protowire.ConsumeTag(message)
	if tagSize < 0 {
		return 0, o, tagSize
	}
	o, size = readWire(message[tagSize:], number, wire)
	if size < 0 {
		return 0, o, size
	}
	return number, o, tagSize + size
}

func readWire(data []byte, number protowire.Number, wire protowire.Type) (o occurrence, size int) {
	o.wire = wire
	switch wire {
	case protowire.VarintType:
		o.number, size = protowire.ConsumeVarint(data)
	case protowire.Fixed32Type:
		var n uint32
		n, size = protowire.ConsumeFixed32(data)
		o.number = uint64(n)
	case protowire.Fixed64Type:
		o.number, size = protowire.ConsumeFixed64(data)
	case protowire.BytesType:
		o.data, size = protowire.ConsumeBytes(data)
	case protowire.StartGroupType:
		o.data, size = protowire.ConsumeGroup(number, data)
	default:
		size = -1
	}
	return o, size
}

type protoReader struct {
	*Decoder
	depth int
}

func (m *protoMessage) read(d *Decoder, payload []byte) error {
	r := protoReader{Decoder: d}
	err := r.message(m, m.logical, nil, []occurrence{{data: payload}})
	const kept = 1 << 14
	if cap(d.occurrences) > kept {
		d.occurrences = nil
	}
	d.dropOccurrences(0)
	if err == nil && m.of.Kind == tape.JSON {
		return d.collapseToJSON()
	}
	return err
}

func (d *Decoder) dropOccurrences(from int) {
	clear(d.occurrences[from:])
	d.occurrences = d.occurrences[:from]
}

// scan appends the occurrences of a message's fields to r.occurrences, and returns them in the order of the fields. The message is the
// parts one after another, which is how Protobuf merges a field that occurs again.
func (r *protoReader) scan(m *protoMessage, parts []occurrence) ([]occurrence, error) {
	first := len(r.occurrences)
	for _, part := range parts {
		for data := part.data; len(data) > 0; {
			number, o, size := readOccurrence(data)
			if size < 0 {
				return nil, errNotProtobuf
			}
			if len(r.occurrences) >= tape.MaxNodes {
				return nil, fmt.Errorf("it holds more than %d values", tape.MaxNodes)
			}
			data = data[size:]
			if i, known := m.byNumber[number]; known {
				o.field = int32(i)
				r.occurrences = append(r.occurrences, o)
			}
		}
	}
	found := r.occurrences[first:]
	if m.oneofs > 0 {
		found = m.dropReplaced(found)
	}
	slices.SortStableFunc(found, func(a, b occurrence) int { return int(a.field - b.field) })
	return found, nil
}

// dropReplaced drops each occurrence that is followed by another field of its oneof.
func (m *protoMessage) dropReplaced(found []occurrence) []occurrence {
	const closed = -1
	// winners has, for each oneof, one more than the index of its last field, or closed once another field has been passed.
	winners := make([]int32, m.oneofs)
	kept := len(found)
	for _, o := range slices.Backward(found) {
		if oneof := m.fields[o.field].oneof; oneof >= 0 {
			if winners[oneof] != 0 && winners[oneof] != o.field+1 {
				winners[oneof] = closed
				continue
			}
			winners[oneof] = o.field + 1
		}
		kept--
		found[kept] = o
	}
	return found[kept:]
}

// eachField calls visit for every field of a message, with its occurrences.
func (r *protoReader) eachField(m *protoMessage, parts []occurrence, visit func(*protoField, []occurrence) error) error {
	if r.depth >= maxNesting {
		return errTooDeep
	}
	r.depth++
	first := len(r.occurrences)
	found, err := r.scan(m, parts)
	if err != nil {
		return err
	}
	for i := range m.fields {
		count := 0
		for count < len(found) && found[count].field == int32(i) {
			count++
		}
		if err := visit(&m.fields[i], found[:count]); err != nil {
			return inField(m.fields[i].name, err)
		}
		found = found[count:]
	}
	r.dropOccurrences(first)
	r.depth--
	return r.out.CheckSize()
}

func (r *protoReader) message(m *protoMessage, l *logical, name []byte, parts []occurrence) error {
	if m.unwrap {
		return r.unwrap(m, name, parts)
	}
	start := r.out.Open(name, m.stored)
	err := r.eachField(m, parts, func(f *protoField, found []occurrence) error {
		member := len(r.out.Nodes)
		if err := r.field(f, f.name, found); err != nil {
			return err
		}
		r.endMember(member)
		return nil
	})
	if err != nil {
		return err
	}
	r.out.Close(start)
	if l != nil {
		return l.apply(r.Decoder, start)
	}
	return nil
}

// unwrap reads a message as the first field that it has a value for.
func (r *protoReader) unwrap(m *protoMessage, name []byte, parts []occurrence) error {
	start := len(r.out.Nodes)
	err := r.eachField(m, parts, func(f *protoField, found []occurrence) error {
		isAbsent := f.hasPresence && len(found) == 0
		if isAbsent || len(r.out.Nodes) > start || string(f.name) == "null_value" {
			return nil
		}
		return r.field(f, name, found)
	})
	if len(r.out.Nodes) == start {
		r.out.AddNull(name, m.of)
	}
	return err
}

func (r *protoReader) field(f *protoField, name []byte, found []occurrence) error {
	for _, o := range found {
		isPacked := f.isRepeated && f.message == nil && o.wire == protowire.BytesType
		if o.wire != f.wire && !isPacked {
			return fmt.Errorf("the wire type %d is not that of %s", o.wire, f.kind)
		}
	}
	switch {
	case f.isRepeated:
		return r.repeated(f, name, found)
	case f.hasPresence && len(found) == 0:
		r.out.AddNull(name, f.of)
		return nil
	case f.message != nil:
		return r.message(f.message, f.logical, name, found)
	case len(found) == 0:
		return r.scalar(f, name, occurrence{})
	default:
		return r.scalar(f, name, found[len(found)-1])
	}
}

func (r *protoReader) repeated(f *protoField, name []byte, found []occurrence) error {
	start := r.out.Open(name, f.of)
	for i, o := range found {
		var err error
		switch {
		case f.of.Kind == tape.Map:
			err = r.eachField(f.message, found[i:i+1], func(f *protoField, found []occurrence) error { return r.field(f, nil, found) })
		case f.message != nil:
			err = r.message(f.message, f.logical, nil, found[i:i+1])
		case o.wire != f.wire:
			err = r.packed(f, o.data)
		default:
			err = r.scalar(f, nil, o)
		}
		if err != nil {
			return err
		}
	}
	r.out.Close(start)
	return nil
}

func (r *protoReader) packed(f *protoField, data []byte) error {
	for len(data) > 0 {
		o, size := readWire(data, 0, f.wire)
		if size < 0 {
			return errNotProtobuf
		}
		if err := r.scalar(f, nil, o); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

func (r *protoReader) scalar(f *protoField, name []byte, o occurrence) error {
	node := r.out.Add(name, f.single)
	switch f.kind {
	case protoreflect.BoolKind:
		node.Number = int64(min(o.number, 1))
	case protoreflect.EnumKind:
		node.Data = f.symbols[int32(o.number)]
		if node.Data == nil {
			node.Data = tape.Keep(&r.out, strconv.Itoa(int(int32(o.number))))
		}
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		node.Number = int64(int32(o.number))
	case protoreflect.Uint32Kind:
		node.Number = int64(uint32(o.number))
	case protoreflect.Sint32Kind:
		node.Number = protowire.DecodeZigZag(uint64(uint32(o.number)))
	case protoreflect.Sint64Kind:
		node.Number = protowire.DecodeZigZag(o.number)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		node.Data = keepUnsigned(&r.out, o.number)
	case protoreflect.StringKind, protoreflect.BytesKind:
		node.Data = o.data
		if f.kind == protoreflect.StringKind && !utf8.Valid(o.data) {
			return errNotUTF8
		}
	default:
		node.Number = int64(o.number)
	}
	return r.out.CheckSize()
}
