package catalog

// WAL files in the catalog
//
// With --wal catalog, a small frame is not written anywhere before its commit. The commit itself stores its bytes, in
// wal_frames, so the record and its offset become durable together. The frames still make up a WAL file, with a key and
// positions, and the extents point into it as into any other. Only its bytes are elsewhere for a while:
//
//	Reserved --Commit--> Inline --SealInline--> Sealed --FinishInline--> Stored
//
// A frame is taken only where the file ends, and only until the file is sealed. So a file has no holes, and any broker
// may upload a sealed one: all of them write the same bytes.

import (
	"context"
	"errors"
	"time"
)

var errNotAtEnd = errors.New("the WAL file in the catalog has been sealed, or an earlier frame of it has failed")

// checkInlineFrame refuses a frame with bytes that cannot be added to its locked file.
func checkInlineFrame(frame Frame, file *Object) error {
	isOpen := file.State == Reserved || file.State == Inline
	if !isOpen || file.Size != frame.End-int64(len(frame.Data)) {
		return errNotAtEnd
	}
	return nil
}

func (t *tx) saveInlineFrames(frames []Frame) {
	const columns = 3
	var rows []any
	for _, frame := range frames {
		if frame.Data != nil {
			rows = append(rows, frame.File.ID, frame.End-int64(len(frame.Data)), frame.Data)
		}
	}
	t.insert("wal_frames", columns, rows, "")
}

// InlineFiles returns the WAL files in the catalog that got their first frame longer ago than age, the oldest first.
func (c *Catalog) InlineFiles(ctx context.Context, age time.Duration) ([]Object, error) {
	return c.readObjects(ctx, "WHERE state IN ('inline', 'sealed') AND kind = 'wal' AND since <= ? ORDER BY since LIMIT ?",
		c.Now().Add(-age).UnixMilli(), maxRowsPerStep)
}

// SealInline closes a WAL file to further frames, and returns its bytes. It returns none if the file is not in the catalog.
func (c *Catalog) SealInline(ctx context.Context, file Object) ([]byte, error) {
	if err := c.SetState(ctx, Inline, Sealed, file); err != nil {
		return nil, err
	}

	var data []byte
	err := c.read(ctx, func(t *tx) error {
		data = nil
		// If the file was only reserved a moment ago, a commit that was late may have opened it since.
		if t.exists("SELECT 1 FROM objects WHERE id = ? AND state = 'sealed'", file.ID) {
			t.readInlineLater(file.ID, 0, &data)
		}
		return nil
	})
	return data, err
}

// ReadInline returns the bytes of a WAL file in the catalog, from where one of its frames begins. It returns none once the file has left.
func (c *Catalog) ReadInline(ctx context.Context, id, position int64) (data []byte, err error) {
	err = c.read(ctx, func(t *tx) error {
		data = nil
		t.readInlineLater(id, position, &data)
		return nil
	})
	return data, err
}

func (t *tx) readInlineLater(id, position int64, into *[]byte) {
	const query = "SELECT data FROM wal_frames WHERE object = ? AND position >= ? ORDER BY position"
	var frame []byte
	t.scanLater(query, []any{id, position}, []any{&frame}, func() { *into = append(*into, frame...) })
}

// FinishInline records that a sealed WAL file is in the bucket, and drops its bytes.
func (c *Catalog) FinishInline(ctx context.Context, file Object) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		t.exec("UPDATE objects SET state = 'stored' WHERE id = ? AND state = 'sealed'", file.ID)
		t.exec("DELETE FROM wal_frames WHERE object = ?", file.ID)
		return nil
	})
}
