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
	return &Writer{engine: engine, format: format, secret: secret}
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
// The manifest goes last, so a write that fails or crashes leaves no segment that a reader can find half of.
func (w *Writer) Write(ctx context.Context, log *slog.Logger, in Input) (int64, error) {
	s, err := w.begin(log, in)
	if err != nil {
		return 0, err
	}
	steps := []struct {
		phase  Phase
		key    string
		source func() (upload.Source, error)
	}{
		{phase: LogPhase, key: in.Name.Log(), source: s.logSource},
		{phase: IndexesPhase, key: in.Name.Indexes(), source: s.indexesSource},
		{phase: ManifestPhase, key: in.Name.Manifest(), source: s.manifestSource},
	}
	var total int64
	for _, step := range steps {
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
		total += size
		if in.Wrote != nil {
			in.Wrote(step.phase, size)
		}
	}
	return total, nil
}

// Delete removes a segment, the manifest first so that no reader finds half of one.
func (w *Writer) Delete(ctx context.Context, log *slog.Logger, name Name) error {
	return w.engine.Delete(ctx, log, name.Manifest(), name.Log(), name.Indexes())
}

// A pendingSegment gathers the manifest of one segment as its objects are written.
// Every pass over a source finds the same values, so the manifest describes the
// bytes of every attempt.
type pendingSegment struct {
	Input
	layout
	wrappedKey string
	sizes      []int32 // of the compressed chunks as stored
}

func (w *Writer) begin(log *slog.Logger, in Input) (*pendingSegment, error) {
	s := &pendingSegment{Input: in, layout: layout{size: in.Log.Size(), chunkSize: w.format.ChunkSize, compressed: w.format.Compress}}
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
		s.wrappedKey, err = w.format.Keys.wrap(s.sealer.key)
		if err != nil {
			return nil, err
		}
	}
	s.blockSize = blockSizeFor(s.chunkSize, s.transformed())
	if err := s.checkLogLimits(); err != nil {
		return nil, err
	}
	if err := s.placeIndexes(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *pendingSegment) checkLogLimits() error {
	chunks := ceilDiv(s.size, s.chunkSize)
	switch {
	case s.size > MaxLogSize:
		return fmt.Errorf("the log has %d bytes, over the limit of %d", s.size, MaxLogSize)
	case s.transformed() && s.chunkSize > MaxChunkSize:
		return fmt.Errorf("chunks of %d bytes are over the limit of %d (lower chunk.size)", s.chunkSize, MaxChunkSize)
	case s.compressed && chunks > maxCompressedChunks:
		return fmt.Errorf("the log makes %d chunks, over the limit of %d (raise chunk.size)", chunks, maxCompressedChunks)
	}
	return nil
}

// placeIndexes works out where each index will be in the .indexes object.
func (s *pendingSegment) placeIndexes() error {
	var position int64
	for i, index := range s.Indexes {
		switch {
		case index == nil && Index(i) == TransactionIndex:
			continue
		case index == nil:
			return fmt.Errorf("the segment has no %s index", Index(i))
		case index.Size() > MaxIndexSize:
			return fmt.Errorf("the %s index has %d bytes, over the limit of %d", Index(i), index.Size(), MaxIndexSize)
		}
		size := index.Size()
		if size > 0 { // An empty index is not encrypted.
			size += s.overhead()
		}
		s.indexes[i] = &span{Position: position, Size: size}
		position += size
	}
	return nil
}

func (s *pendingSegment) logSource() (upload.Source, error) {
	s.blockSums = make([]byte, checksumSize*s.blocks())
	if !s.transformed() {
		return upload.File{Data: s.Log, Size: s.size, Summed: s.addSum}, nil
	}
	count := ceilDiv(s.size, s.chunkSize)
	largest := min(s.chunkSize, s.size)

	// The scratch space holds a chunk as it is stored, and then, if that is compressed, the chunk as it was read.
	storedMax := largest + s.overhead()
	scratch := largest + sealOverhead
	if s.compressed {
		storedMax = compressedBound(largest) + s.overhead()
		scratch += compressedBound(largest)
	}
	makeChunk := func(i int, buf []byte) ([]byte, error) { return s.makeChunk(i, buf, scratch) }
	return upload.Chunks{Count: int(count), MaxSize: count * storedMax, Scratch: scratch, Make: makeChunk}, nil
}

// makeChunk reads, compresses and encrypts one chunk of the log in buf, which has at least scratch bytes.
func (s *pendingSegment) makeChunk(i int, buf []byte, scratch int64) ([]byte, error) {
	if i == 0 {
		s.sizes = s.sizes[:0] // The upload may have begun again.
	}
	from := int64(i) * s.chunkSize
	size := min(s.chunkSize, s.size-from)
	if !s.compressed {
		var sealed []byte
		if upload.WithMapped(s.Log, from, size, func(plain []byte) { sealed = s.sealer.seal(buf, plain) }) {
			return sealed, nil
		}
	}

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
		chunk = s.sealer.seal(buf, chunk)
	}
	return chunk, nil
}

func (s *pendingSegment) indexesSource() (upload.Source, error) {
	o := s.indexObject()
	var largest int64
	for i := range o.units {
		largest = max(largest, s.indexes[i].Size)
	}
	s.indexSums = make([]byte, checksumSize*IndexCount)
	return upload.Chunks{Count: int(o.units), MaxSize: o.size, Scratch: largest + sealOverhead, Make: s.makeIndex}, nil
}

// makeIndex reads and encrypts one index in buf.
func (s *pendingSegment) makeIndex(i int, buf []byte) ([]byte, error) {
	index := buf[nonceSize:][:s.Indexes[i].Size()]
	if err := readFull(s.Indexes[i], index, 0, Index(i).String()+" index"); err != nil {
		return nil, err
	}
	if s.sealer != nil && len(index) > 0 {
		return s.sealer.seal(buf, index), nil
	}
	binary.BigEndian.PutUint32(s.indexSums[checksumSize*i:], crc32.Checksum(index, store.Castagnoli))
	return index, nil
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

func (s *pendingSegment) manifestSource() (upload.Source, error) {
	m := manifest{
		Version:     manifestVersion,
		Compression: s.compressed,
		Indexes:     map[string]*span{},
		Metadata:    metadataOf(s.Meta),
		Chunks:      chunkIndex{Type: variableChunks, ChunkSize: s.chunkSize, FileSize: s.size},
	}
	if s.compressed {
		m.Chunks.StoredSizes = encodeSizes(s.sizes)
	} else {
		lastStart := roundDown(max(0, s.size-1), s.chunkSize)
		m.Chunks.Type = fixedChunks
		m.Chunks.StoredSize = new(s.chunkSize + s.overhead())
		m.Chunks.FinalStoredSize = new(s.storedAt(s.size) - s.storedAt(lastStart))
	}
	for i, span := range s.indexes {
		m.Indexes[Index(i).String()] = span
	}

	sums := &checksums{Version: checksumsVersion, BlockSize: s.blockSize}
	if s.sealer != nil {
		m.Encryption = &encryption{DataKey: s.wrappedKey, AAD: s.sealer.aad}
	} else {
		sums.Log = s.blockSums
		sums.Indexes = s.indexSums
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
func (s *pendingSegment) addSum(offset, size int64, crc uint32) {
	sum := s.blockSums[checksumSize*(offset/s.blockSize):]
	if offset%s.blockSize > 0 {
		crc = store.JoinCRC(binary.BigEndian.Uint32(sum), crc, size)
	}
	binary.BigEndian.PutUint32(sum, crc)
}
