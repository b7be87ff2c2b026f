package upload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Status describes an upload in flight.
type Status struct {
	Key          string
	Phase        string
	Attempt      int    // 1, plus the restarts
	UploadID     string // empty until a multipart upload is created
	Sent         int64  // bytes of this attempt, without those sent again
	Parts        []PartStatus
	Started      time.Time
	LastProgress time.Time
	LastError    error // of any request so far
}

// PartStatus describes a part in flight. A single PUT is part 1.
type PartStatus struct {
	Number  int
	Attempt int
	Size    int64
	Sent    int64
}

// InFlight lists the uploads under way, the oldest first.
func (e *Engine) InFlight() []Status {
	e.mu.Lock()
	flights := slices.Collect(maps.Keys(e.flights))
	e.mu.Unlock()
	list := make([]Status, len(flights))
	for i, f := range flights {
		list[i] = f.snapshot()
	}
	slices.SortFunc(list, func(a, b Status) int { return a.Started.Compare(b.Started) })
	return list
}

// A flight is the live record behind a Status.
type flight struct {
	mu     sync.Mutex
	status Status
	parts  map[int]*partProgress
}

func (e *Engine) takeOff(key string) *flight {
	now := time.Now()
	f := &flight{
		status: Status{Key: key, Phase: "waiting for another write of this key", Started: now, LastProgress: now},
		parts:  map[int]*partProgress{},
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flights[f] = struct{}{}
	return f
}

func (e *Engine) land(f *flight) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.flights, f)
}

func (f *flight) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *flight) snapshot() (s Status) {
	f.locked(func() {
		s = f.status
		for _, p := range f.parts {
			s.Parts = append(s.Parts, p.PartStatus)
			s.Sent += p.Sent
		}
	})
	slices.SortFunc(s.Parts, func(a, b PartStatus) int { return cmp.Compare(a.Number, b.Number) })
	return s
}

func (f *flight) restart() {
	f.locked(func() { f.status.Attempt, f.status.UploadID, f.status.Sent = f.status.Attempt+1, "", 0 })
}

func (f *flight) enter(phase string) { f.locked(func() { f.status.Phase = phase }) }

func (f *flight) met(what string, err error) {
	f.locked(func() { f.status.LastError = fmt.Errorf("%s: %w", what, err) })
}

func (f *flight) setUpload(id string) { f.locked(func() { f.status.UploadID = id }) }

func (f *flight) addPart(number int, size int64) *partProgress {
	p := &partProgress{flight: f, PartStatus: PartStatus{Number: number, Size: size}}
	f.locked(func() { f.parts[number] = p })
	return p
}

func (f *flight) removePart(number int) {
	f.locked(func() {
		f.status.Sent += f.parts[number].Sent
		delete(f.parts, number)
	})
}

type partProgress struct {
	flight *flight
	PartStatus
}

func (p *partProgress) begin(attempt int) {
	p.flight.locked(func() { p.Attempt, p.Sent = attempt, 0 })
}

func (p *partProgress) firstTry() (first bool) {
	p.flight.locked(func() { first = p.Attempt == 1 })
	return first
}

func (p *partProgress) sent(n int) {
	p.flight.locked(func() {
		p.Sent = min(p.Size, p.Sent+int64(n))
		p.flight.status.LastProgress = time.Now()
	})
}
