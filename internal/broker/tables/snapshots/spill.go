package snapshots

import (
	"bytes"
	"fmt"
	"os"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
)

// These estimate the memory of the spill's index.
const (
	bytesPerSpilledPartition = 256
	bytesPerRun              = 64
	bytesPerOrdinal          = 8
)

// A spill holds rows in one scratch file until the commit, and knows where those of each table partition are.
type spill struct {
	directory string

	mu         sync.Mutex
	file       *os.File
	partitions map[string]*spilledPartition
	used       spillUsage
}

type spillUsage struct {
	bytes, memory int64
	partitions    int
}

type spilledPartition struct {
	values partitionValues
	runs   []run
}

// A run is one batch in the spill, as an Arrow IPC stream.
type run struct {
	offset, size int64
	ordinals     []int64
}

func (s *spill) add(key string, partition partitionValues, batch arrow.RecordBatch, ordinals []int64) error {
	var encoded bytes.Buffer
	encoded.Grow(int(datafile.Size(batch)) + int(batch.NumCols())*bytesPerBufferedColumn)
	writer := ipc.NewWriter(&encoded, ipc.WithSchema(batch.Schema()))
	if err := writer.Write(batch); err != nil {
		return fmt.Errorf("spill rows: %w", err)
	}
	if err := writer.Close(); err != nil {
		return fmt.Errorf("spill rows: %w", err)
	}

	offset, err := s.reserve(key, partition, run{size: int64(encoded.Len()), ordinals: ordinals})
	if err != nil {
		return err
	}
	if _, err := s.file.WriteAt(encoded.Bytes(), offset); err != nil {
		return fmt.Errorf("spill rows: %w", err)
	}
	return nil
}

// reserve gives a run its place at the end of the file.
func (s *spill) reserve(key string, values partitionValues, r run) (offset int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		s.file, err = datafile.NewScratchFile(s.directory)
		if err != nil {
			return 0, err
		}
		s.partitions = map[string]*spilledPartition{}
	}

	partition := s.partitions[key]
	if partition == nil {
		partition = &spilledPartition{values: values}
		s.partitions[key] = partition
		s.used.partitions++
		s.used.memory += int64(bytesPerSpilledPartition + 2*len(key))
	}
	r.offset = s.used.bytes
	partition.runs = append(partition.runs, r)
	s.used.bytes += r.size
	s.used.memory += int64(bytesPerRun + bytesPerOrdinal*cap(r.ordinals))
	return r.offset, nil
}

func (s *spill) usage() spillUsage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

func (s *spill) read(r run) (arrow.RecordBatch, error) {
	encoded := make([]byte, r.size)
	if _, err := s.file.ReadAt(encoded, r.offset); err != nil {
		return nil, fmt.Errorf("read spilled rows: %w", err)
	}
	reader, err := ipc.NewReader(bytes.NewReader(encoded))
	if err != nil {
		return nil, fmt.Errorf("read spilled rows: %w", err)
	}
	defer reader.Release()
	batch, err := reader.Read()
	if err != nil {
		return nil, fmt.Errorf("read spilled rows: %w", err)
	}
	batch.Retain()
	return batch, nil
}

func (s *spill) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
	s.partitions = nil
}
