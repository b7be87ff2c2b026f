package torture

import (
	"slices"
	"time"
)

// A window lasts from the end of the journal until the restored cluster starts.
type window struct{ since, until time.Time }

// overlapsWindow reports whether any moment between two times is in a window.
func (h *History) overlapsWindow(from, to time.Time) bool {
	return slices.ContainsFunc(h.windows, func(w window) bool { return to.After(w.since) && from.Before(w.until) })
}

// OpenWindow takes back what a restore does not keep of the promises since a time, which is where its journal ended:
//
//   - A record must still be there, but at any offset. If the WAL was in the catalog, it need not be.
//   - A transaction that was committed may have been aborted, though only as a whole.
//   - What readers were given proves nothing. It only excuses them from reading the same record at the same offset again.
//   - A record that the share group accepted or rejected may be delivered again.
//
// It must be called before the restored cluster starts, since everything up to the call is taken to be in the window.
func (h *History) OpenWindow(since time.Time, mayLoseRecords bool) {
	h.mu.Lock()
	defer h.mu.Unlock()

	// A member of the share group may note an acknowledgement long after it was confirmed, so the checker applies this window.
	h.windows = append(h.windows, window{since: since, until: time.Now()})
	for i := range h.Writes {
		write := &h.Writes[i]
		if write.AcknowledgedAt.After(since) {
			write.Offset = unacknowledged
			write.MayHaveMoved = !mayLoseRecords
		}
	}
	for id, at := range h.EndedAt {
		if at.After(since) {
			h.Outcomes[id] = Unknown
		}
	}
	for reader, times := range h.ReadAt {
		first, _ := slices.BinarySearchFunc(times, since, time.Time.Compare)
		h.DoubtfulReads[reader] = append(h.DoubtfulReads[reader], h.Reads[reader][first:]...)
		h.Reads[reader] = h.Reads[reader][:first]
		h.ReadAt[reader] = times[:first]
	}
}
