package pack

import (
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// A Writer writes a pack from its start to its end: the batches of a run, EndRun, the next run, and at last Finish.
// After an error the pack is of no use.
type Writer struct {
	out  io.Writer
	size int64
	runs []Run

	// These describe the run that is being written.
	table TableBuilder
	first int64
	end   int64
}

// NewWriter returns a Writer that writes to out. It makes a call of out for each batch.
func NewWriter(out io.Writer) *Writer { return &Writer{out: out} }

// Size returns how many bytes have been written.
func (w *Writer) Size() int64 { return w.size }

// RunSize returns the bytes of the batches since the last EndRun.
func (w *Writer) RunSize() int64 { return w.table.Size() }

// Append adds a batch, which has its final offsets and leader epoch, to the current run.
func (w *Writer) Append(b batch.Batch) error {
	if w.RunSize() == 0 {
		w.first = b.BaseOffset()
	} else if b.BaseOffset() < w.end {
		return fmt.Errorf("the batch at offset %d follows one that ends at %d", b.BaseOffset(), w.end)
	}
	w.end = b.EndOffset()
	w.table.Add(b)
	return w.write(b)
}

// EndRun says what the batches since the last EndRun are. It returns run with its Position, Size and MaxTimestamp set.
func (w *Writer) EndRun(run Run) (Run, error) {
	if w.RunSize() == 0 || w.first < run.Base || w.end != run.End {
		return Run{}, fmt.Errorf("the batches of %s-%d do not make a run from offset %d to %d", run.Topic, run.Partition, run.Base, run.End)
	}
	run.Size = w.table.Size()
	run.Position = w.size - run.Size
	run.MaxTimestamp = w.table.MaxTimestamp()
	w.runs = append(w.runs, run)

	table := w.table.Encode(run.Position)
	w.table = TableBuilder{}
	return run, w.write(table)
}

// Finish writes the index.
func (w *Writer) Finish(writtenAt int64) error {
	if w.RunSize() > 0 {
		return fmt.Errorf("the run that ends at offset %d has not been ended", w.end)
	}
	end, err := Index{WrittenAt: writtenAt, Runs: w.runs}.Encode()
	if err != nil {
		return err
	}
	return w.write(end)
}

func (w *Writer) write(data []byte) error {
	n, err := w.out.Write(data)
	w.size += int64(n)
	return err
}
