package decode

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

var (
	errAvroShort  = errors.New("the payload ends too early")
	errAvroNumber = errors.New("a number is cut off or too long")
)

// An avroReader reads Avro's binary encoding.
type avroReader struct {
	*Decoder
	data  []byte
	at    int
	depth int
}

func (s *avroStep) read(d *Decoder, payload []byte) error {
	r := avroReader{Decoder: d, data: payload}
	if err := r.value(s, nil); err != nil {
		return err
	}
	if r.at < len(payload) {
		return fmt.Errorf("%d bytes follow the value", len(payload)-r.at)
	}
	return nil
}

func (r *avroReader) long() (int64, error) {
	n, size := binary.Varint(r.data[r.at:])
	if size <= 0 {
		return 0, errAvroNumber
	}
	r.at += size
	return n, nil
}

func (r *avroReader) take(size int64) ([]byte, error) {
	if size < 0 || size > int64(len(r.data)-r.at) {
		return nil, errAvroShort
	}
	start := r.at
	r.at += int(size)
	return r.data[start:r.at], nil
}

func (r *avroReader) bytes() ([]byte, error) {
	size, err := r.long()
	if err != nil {
		return nil, err
	}
	return r.take(size)
}

func (r *avroReader) string() ([]byte, error) {
	text, err := r.bytes()
	if err == nil && !utf8.Valid(text) {
		return nil, errNotUTF8
	}
	return text, err
}

// littleEndian reads a number of 1, 4 or 8 bytes.
func (r *avroReader) littleEndian(size int64) (int64, error) {
	data, err := r.take(size)
	switch len(data) {
	case 8:
		return int64(binary.LittleEndian.Uint64(data)), nil
	case 4:
		return int64(binary.LittleEndian.Uint32(data)), nil
	case 1:
		return int64(data[0]), nil
	default:
		return 0, err
	}
}

// index reads which of an enum's symbols or a union's branches follows.
func (r *avroReader) index(count int) (int, error) {
	i, err := r.long()
	if err == nil && (i < 0 || i >= int64(count)) {
		return 0, fmt.Errorf("the index %d is not among the %d of its enum or union", i, count)
	}
	return int(i), err
}

func (r *avroReader) value(s *avroStep, name []byte) error {
	if s.encoding == avroOptional || s.encoding == avroUnion {
		return r.union(s, name)
	}
	start := len(r.out.Nodes)
	node := r.out.Add(name, s.stored)
	var err error
	switch s.encoding {
	case avroNull:
		node.Flags = tape.IsNull
	case avroBoolean:
		node.Number, err = r.littleEndian(1)
		if node.Number > 1 {
			err = errors.New("a boolean is neither 0 nor 1")
		}
	case avroInt:
		node.Number, err = r.long()
		if node.Number != int64(int32(node.Number)) {
			err = errAvroNumber
		}
	case avroLong:
		node.Number, err = r.long()
	case avroFloat:
		node.Number, err = r.littleEndian(4)
	case avroDouble:
		node.Number, err = r.littleEndian(8)
	case avroBytes:
		node.Data, err = r.bytes()
	case avroString:
		node.Data, err = r.string()
	case avroFixed:
		node.Data, err = r.take(int64(s.size))
	case avroEnum:
		var i int
		if i, err = r.index(len(s.symbols)); err == nil {
			node.Data = s.symbols[i]
		}
	default:
		err = r.nested(s)
		r.out.Close(start)
	}
	if err != nil || s.logical == nil {
		return err
	}
	return s.logical.apply(r.Decoder, start)
}

func (r *avroReader) union(s *avroStep, name []byte) error {
	i, err := r.index(len(s.members))
	if err != nil {
		return err
	}
	branch := s.members[i]
	switch {
	case branch.step.encoding == avroNull:
		r.out.AddNull(name, s.of)
		return nil
	case s.encoding == avroOptional:
		return r.value(branch.step, name)
	}
	start := r.out.Open(name, s.of)
	if err := r.value(branch.step, branch.name); err != nil {
		return err
	}
	r.endMember(start + 1)
	r.out.Close(start)
	return nil
}

func (r *avroReader) nested(s *avroStep) (err error) {
	if r.depth >= maxNesting {
		return errTooDeep
	}
	r.depth++
	switch s.encoding {
	case avroRecord:
		err = r.fields(s)
	case avroDuration:
		err = r.duration(s)
	default:
		err = r.blocks(s)
	}
	r.depth--
	return err
}

func (r *avroReader) fields(s *avroStep) error {
	for i := range s.members {
		field := &s.members[i]
		start := len(r.out.Nodes)
		if err := r.value(field.step, field.name); err != nil {
			return inField(field.name, err)
		}
		r.endMember(start)
	}
	return r.out.CheckSize()
}

func (r *avroReader) duration(s *avroStep) error {
	for _, field := range s.stored.Fields {
		n, err := r.littleEndian(4)
		if err != nil {
			return err
		}
		r.out.Add(field.Name, field.Type).Number = n
	}
	return nil
}

// blocks reads an array or a map. Its counts are not trusted: each item adds a node, so the tape's limit ends one that is too large.
func (r *avroReader) blocks(s *avroStep) error {
	for {
		count, err := r.long()
		if err != nil || count == 0 {
			return err
		}
		if count < 0 {
			// The block's size in bytes follows, for readers that skip it.
			if _, err := r.long(); err != nil {
				return err
			}
			count = -count
		}
		for range uint64(count) {
			if err := r.item(s); err != nil {
				return err
			}
		}
	}
}

func (r *avroReader) item(s *avroStep) error {
	if s.encoding == avroMap {
		key, err := r.string()
		if err != nil {
			return err
		}
		r.out.Add(nil, s.stored.Key).Data = key
	}
	if err := r.value(s.element, nil); err != nil {
		return err
	}
	return r.out.CheckSize()
}
