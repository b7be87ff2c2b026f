package segment

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// Format says how new segments are written.
type Format struct {
	ChunkSize int64 // DefaultChunkSize if zero
	Compress  bool
	// Heuristic leaves a log uncompressed if its first batch is compressed already.
	Heuristic bool
	Keys      KeyRing
}

// A Writer writes segments. It is safe for concurrent use.
type Writer struct {
	engine *upload.Engine
	format Format
	secret []byte
}

// NewWriter returns a Writer. Data keys are derived from secret, which must be
// random and never stored; if it is empty, one is made.
func NewWriter(engine *upload.Engine, format Format, secret []byte) *Writer {
	format.ChunkSize = cmp.Or(format.ChunkSize, DefaultChunkSize)
	if len(secret) == 0 {
		secret = make([]byte, dataKeySize)
		rand.Read(secret)
	}
	return &Writer{engine, format, secret}
}

// Input is a segment to write.
type Input struct {
	Name    Name
	Meta    Meta
	Log     *io.SectionReader
	Indexes [IndexCount]*io.SectionReader // only TransactionIndex may be nil
	// Enter, if set, is called before each phase. Its error ends the write.
	Enter func(Phase) error
	// Wrote, if set, is told the size of each object once it is stored.
	Wrote func(Phase, int64)
}

// A Phase is the writing of one of a segment's objects.
type Phase string

// The phases, in order.
const (
	LogPhase      Phase = "log"
	IndexesPhase  Phase = "indexes"
	ManifestPhase Phase = "manifest"
)

// Write uploads a segment, and returns the size of its three objects together.
func (w *Writer) Write(ctx context.Context, log *slog.Logger, in Input) (int64, error) {
	s, err := w.begin(log, in)
	if err != nil {
		return 0, err
	}
	var total int64
	for _, step := range []struct {
		phase  Phase
		key    string
		source func() (upload.Source, error)
	}{
		{LogPhase, in.Name.Log(), s.logSource},
		{IndexesPhase, in.Name.Indexes(), s.indexesSource},
		{ManifestPhase, in.Name.Manifest(), s.manifestSource},
	} {
		if in.Enter != nil {
			if err := in.Enter(step.phase); err != nil {
				return 0, err
			}
		}
		source, err := step.source()
		if err != nil {
			return 0, err
		}
		size, err := w.engine.Upload(ctx, log, step.key, source)
		if err != nil {
			return 0, err
		}
		if total += size; in.Wrote != nil {
			in.Wrote(step.phase, size)
		}
	}
	return total, nil
}

// Delete removes a segment, the manifest first so that no reader finds half of one.
func (w *Writer) Delete(ctx context.Context, log *slog.Logger, name Name) error {
	return w.engine.Delete(ctx, log, name.Manifest(), name.Log(), name.Indexes())
}

// A writing gathers the manifest of one segment as its objects are written.
// Every pass over a source finds the same values, so the manifest describes the
// bytes of every attempt.
type writing struct {
	Input
	layout
	wrappedKey string
	sizes      []int32 // of the compressed chunks as stored
}

func (w *Writer) begin(log *slog.Logger, in Input) (*writing, error) {
	s := &writing{Input: in, layout: layout{size: in.Log.Size(), chunkSize: w.format.ChunkSize, compressed: w.format.Compress}}
	if s.compressed && w.format.Heuristic {
		already, err := batch.FirstIsCompressed(in.Log, s.size)
		if err != nil {
			log.Warn("cannot tell whether the segment is compressed, so it is stored as it is", "cause", err)
		}
		s.compressed = err == nil && !already
	}
	if w.format.Keys.Active != "" {
		s.sealer = sealerFor(w.secret, in.Name)
		var err error
		if s.wrappedKey, err = w.format.Keys.wrap(s.sealer.key); err != nil {
			return nil, err
		}
	}
	s.blockSize = blockSizeFor(s.chunkSize, s.transformed())
	switch chunks := ceilDiv(s.size, s.chunkSize); {
	case s.size > MaxLogSize:
		return nil, fmt.Errorf("the log has %d bytes, over the limit of %d", s.size, MaxLogSize)
	case s.transformed() && s.chunkSize > MaxChunkSize:
		return nil, fmt.Errorf("chunks of %d bytes are over the limit of %d (lower chunk.size)", s.chunkSize, MaxChunkSize)
	case s.compressed && chunks > maxCompressedChunks:
		return nil, fmt.Errorf("the log makes %d chunks, over the limit of %d (raise chunk.size)", chunks, maxCompressedChunks)
	}
	var position int64
	for i, index := range in.Indexes {
		switch {
		case index == nil && Index(i) == TransactionIndex:
			continue
		case index == nil:
			return nil, fmt.Errorf("the segment has no %s index", Index(i))
		case index.Size() > MaxIndexSize:
			return nil, fmt.Errorf("the %s index has %d bytes, over the limit of %d", Index(i), index.Size(), MaxIndexSize)
		}
		s.indexes[i] = &span{position, index.Size() + min(index.Size(), 1)*s.overhead()}
		position = s.indexes[i].end()
	}
	return s, nil
}

func (s *writing) logSource() (upload.Source, error) {
	s.blockSums = make([]byte, 4*s.blocks())
	if !s.transformed() {
		return upload.File{Data: s.Log, Size: s.size, Summed: s.addSum}, nil
	}
	count, largest := ceilDiv(s.size, s.chunkSize), min(s.chunkSize, s.size)
	// The scratch space holds a chunk as it is stored, and then, if that is
	// compressed, the chunk as it was read.
	storedMax, scratch := largest+s.overhead(), largest+sealOverhead
	if s.compressed {
		storedMax = compressedBound(largest) + s.overhead()
		scratch += compressedBound(largest)
	}
	return upload.Chunks{Count: int(count), MaxSize: count * storedMax, Scratch: scratch, Make: func(i int, buf []byte) ([]byte, error) {
		if i == 0 {
			s.sizes = s.sizes[:0]
		}
		from := int64(i) * s.chunkSize
		size := min(s.chunkSize, s.size-from)
		chunk := buf[nonceSize:][:size]
		if s.compressed {
			chunk = buf[scratch-size:]
		}
		if err := readFull(s.Log, chunk, from, "log"); err != nil {
			return nil, err
		}
		if s.sealer == nil {
			s.addSum(from, size, crc32.Checksum(chunk, store.Castagnoli))
		}
		if s.compressed {
			chunk = encoder().EncodeAll(chunk, buf[nonceSize:nonceSize])
			s.sizes = append(s.sizes, int32(int64(len(chunk))+s.overhead()))
		}
		if s.sealer != nil {
			chunk = s.sealer.seal(buf, len(chunk))
		}
		return chunk, nil
	}}, nil
}

func (s *writing) indexesSource() (upload.Source, error) {
	o := s.indexObject()
	var largest int64
	for i := range o.units {
		largest = max(largest, s.indexes[i].Size)
	}
	s.indexSums = make([]byte, 4*IndexCount)
	return upload.Chunks{Count: int(o.units), MaxSize: o.size, Scratch: largest + sealOverhead, Make: func(i int, buf []byte) ([]byte, error) {
		index := buf[nonceSize:][:s.Indexes[i].Size()]
		if err := readFull(s.Indexes[i], index, 0, Index(i).String()+" index"); err != nil {
			return nil, err
		}
		if s.sealer != nil && len(index) > 0 {
			return s.sealer.seal(buf, len(index)), nil
		}
		binary.BigEndian.PutUint32(s.indexSums[4*i:], crc32.Checksum(index, store.Castagnoli))
		return index, nil
	}}, nil
}

func readFull(file io.ReaderAt, buf []byte, from int64, what string) error {
	n, err := file.ReadAt(buf, from)
	switch {
	case n == len(buf):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("read the %s: it ends early, before byte %d", what, from+int64(n))
	}
	return fmt.Errorf("read the %s: %w", what, err)
}

func (s *writing) manifestSource() (upload.Source, error) {
	m := manifest{
		Version: manifestVersion, Compression: s.compressed, Indexes: map[string]*span{}, Metadata: metadataOf(s.Meta),
		Chunks: chunkIndex{Type: variableChunks, ChunkSize: s.chunkSize, FileSize: s.size},
	}
	if s.compressed {
		m.Chunks.StoredSizes = encodeSizes(s.sizes)
	} else {
		lastStart := max(0, s.size-1) / s.chunkSize * s.chunkSize
		m.Chunks.Type = fixedChunks
		m.Chunks.StoredSize, m.Chunks.FinalStoredSize = new(s.chunkSize+s.overhead()), new(s.storedAt(s.size)-s.storedAt(lastStart))
	}
	for i, span := range s.indexes {
		m.Indexes[Index(i).String()] = span
	}
	sums := &checksums{Version: checksumsVersion, BlockSize: s.blockSize}
	if s.sealer != nil {
		m.Encryption = &encryption{DataKey: s.wrappedKey, AAD: s.sealer.aad}
	} else {
		sums.Log, sums.Indexes = s.blockSums, s.indexSums
	}
	m.Metadata.Checksums = sums
	sums.Manifest = m.sum()
	data, err := json.Marshal(m)
	if err == nil && len(data) > MaxManifestSize {
		err = fmt.Errorf("the manifest has %d bytes, over the limit of %d (raise chunk.size)", len(data), MaxManifestSize)
	}
	return upload.Bytes(data), err
}

// addSum takes in the CRC32C of the next run of bytes, which lies within one block.
func (s *writing) addSum(offset, size int64, crc uint32) {
	sum := s.blockSums[4*(offset/s.blockSize):]
	if offset%s.blockSize > 0 {
		crc = store.JoinCRC(binary.BigEndian.Uint32(sum), crc, size)
	}
	binary.BigEndian.PutUint32(sum, crc)
}
