package journal

// A file or a snapshot is one zstd frame with a checksum. docs/format.md has the details of what is in it:
//
//	"YJNL" | version (1) | header | rows, rows, ... | an empty section
//
// The header and each group of rows are sections: a size, and then so many bytes. Rows are stored column by column, and numbers
// as the difference from the row before. Neighbouring rows are much alike, so that leaves little to compress.

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

const (
	magic   = "YJNL"
	version = 1

	// window is zstd's, and so bounds the memory that compression takes.
	window = 1 << 20
	// maxSectionBytes is far above what a writer makes, unless one row is that large.
	maxSectionBytes = 1 << 30
)

// These are the types of a column.
const (
	integerColumn = 0
	bytesColumn   = 1
)

// A Header says which state of which catalog a file or a snapshot ends at. catalog.Stamp explains the times.
type Header struct {
	Cluster     string `json:"cluster"`
	Incarnation string `json:"incarnation"`
	// Store is the bucket that it was written to. In another, it has been copied, and may have overtaken the objects that it names.
	Store         string `json:"store"`
	SchemaVersion int64  `json:"schema"`
	Number        int64  `json:"number"`
	Time          int64  `json:"time"`
	PreviousTime  int64  `json:"previousTime"`
	LastChange    int64  `json:"lastChange"`
	// GraceMillis is how long the objects that it refers to stay, at least, after a later file has been written.
	GraceMillis int64 `json:"graceMillis"`
}

// An encoder writes files and snapshots, one at a time.
type encoder struct{ zstd *zstd.Encoder }

// encode writes the rows that read visits.
func (e *encoder) encode(to io.Writer, header Header, read func(visit func(catalog.Rows) error) error) (err error) {
	if e.zstd == nil {
		e.zstd, err = zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window))
		if err != nil {
			return err
		}
	}
	e.zstd.Reset(to)

	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if _, err := e.zstd.Write(append([]byte(magic), version)); err != nil {
		return err
	}
	if err := e.writeSection(text); err != nil {
		return err
	}
	if err := read(e.writeRows); err != nil {
		return err
	}
	return errors.Join(e.writeSection(nil), e.zstd.Close())
}

func (e *encoder) writeSection(data []byte) error {
	if _, err := e.zstd.Write(binary.AppendUvarint(nil, uint64(len(data)))); err != nil {
		return err
	}
	_, err := e.zstd.Write(data)
	return err
}

func (e *encoder) writeRows(rows catalog.Rows) (err error) {
	width := len(rows.Columns)
	data := kbin.AppendVarintString(nil, rows.Table)
	data = kbin.AppendBool(data, rows.Deleted)
	data = kbin.AppendVarint(data, int32(width))
	data = kbin.AppendVarint(data, int32(len(rows.Values)/width))
	for column, name := range rows.Columns {
		data = kbin.AppendVarintString(data, name)
		data, err = appendColumn(data, rows.Values[column:], width)
		if err != nil {
			return fmt.Errorf("the column %s of %s: %w", name, rows.Table, err)
		}
	}
	return e.writeSection(data)
}

// appendColumn encodes the first of values, and every width-th after it.
func appendColumn(data []byte, values []any, width int) ([]byte, error) {
	columnType := byte(bytesColumn)
	if _, isInteger := values[0].(int64); isInteger {
		columnType = integerColumn
	}
	data = append(data, columnType)

	var previous int64
	for i := 0; i < len(values); i += width {
		number, isInteger := values[i].(int64)
		content, isBytes := values[i].([]byte)
		switch {
		case columnType == integerColumn && isInteger:
			data = kbin.AppendVarlong(data, number-previous)
			previous = number
		case columnType == bytesColumn && (isBytes || values[i] == nil):
			data = kbin.AppendVarintBytes(data, content)
		default:
			return nil, fmt.Errorf("it has both a %T and a %T", values[0], values[i])
		}
	}
	return data, nil
}

// errNewerFormat is no damage, so nothing older must be restored in its place.
var errNewerFormat = errors.New("a newer release has written it")

// decode visits the rows of a file or a snapshot. Only a nil error says that they were all there, and were sound.
func decode(from io.Reader, visit func(catalog.Rows) error) (header Header, err error) {
	decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8*window))
	if err != nil {
		return header, err
	}
	defer decoder.Close()
	plain := bufio.NewReader(decoder)

	header, err = readHeader(plain)
	if err != nil {
		return header, err
	}
	for {
		section, err := readSection(plain)
		if err != nil {
			return header, err
		}
		if len(section) == 0 {
			return header, readEnd(plain)
		}
		rows, err := parseRows(section)
		if err != nil {
			return header, err
		}
		if err := visit(rows); err != nil {
			return header, err
		}
	}
}

func readHeader(plain *bufio.Reader) (header Header, err error) {
	start := make([]byte, len(magic)+1)
	if _, err := io.ReadFull(plain, start); err != nil {
		return header, cutShort(err)
	}
	if string(start[:len(magic)]) != magic {
		return header, errors.New("it does not begin as a part of a journal does")
	}
	if found := start[len(magic)]; found != version {
		return header, unlessDamaged(plain, fmt.Errorf("it has version %d, and this release reads %d: %w", found, version, errNewerFormat))
	}

	text, err := readSection(plain)
	if err != nil {
		return header, err
	}
	if err := json.Unmarshal(text, &header); err != nil {
		return header, err
	}
	if err := catalog.CheckSchemaVersion(header.SchemaVersion); err != nil {
		return header, unlessDamaged(plain, fmt.Errorf("%w: %w", errNewerFormat, err))
	}
	return header, nil
}

// unlessDamaged returns err, unless the checksum at the end shows that what led to it cannot be believed.
func unlessDamaged(plain io.Reader, err error) error {
	_, damage := io.Copy(io.Discard, plain)
	return cmp.Or(damage, err)
}

// readEnd makes zstd compare its checksum.
func readEnd(plain io.ByteReader) error {
	_, err := plain.ReadByte()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, errors.New("it goes on after its end"))
}

func readSection(plain *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(plain)
	if err != nil {
		return nil, cutShort(err)
	}
	if size > maxSectionBytes {
		return nil, fmt.Errorf("a section claims %d bytes, and one may have %d", size, maxSectionBytes)
	}
	// The buffer grows with the bytes that are really there.
	var section bytes.Buffer
	_, err = io.CopyN(&section, plain, int64(size))
	return section.Bytes(), cutShort(err)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

var errMalformedRows = errors.New("a section of rows is malformed")

func parseRows(section []byte) (catalog.Rows, error) {
	r := kbin.Reader{Src: section}
	rows := catalog.Rows{Table: r.VarintString(), Deleted: r.Bool()}
	width := int(r.Varint())
	count := int(r.Varint())
	// Every value takes at least a byte.
	if width < 1 || count < 1 || width*count > len(section) {
		return rows, errMalformedRows
	}

	rows.Values = make([]any, width*count)
	for column := range width {
		rows.Columns = append(rows.Columns, r.VarintString())
		columnType := r.Int8()
		var number int64
		for i := column; i < len(rows.Values); i += width {
			switch columnType {
			case integerColumn:
				number += r.Varlong()
				rows.Values[i] = number
			case bytesColumn:
				// A nil slice is NULL.
				if content := r.VarintBytes(); content != nil {
					rows.Values[i] = content
				}
			default:
				return rows, errMalformedRows
			}
		}
	}
	if !r.Ok() || len(r.Src) > 0 {
		return rows, errMalformedRows
	}
	return rows, nil
}
