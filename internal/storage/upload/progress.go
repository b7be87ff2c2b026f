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
	Attempt      int    // 1, plus the number of restarts
	UploadID     string // empty until a multipart upload is created
	Sent         int64  // bytes of this attempt, not counting those that were sent again
	Parts        []PartStatus
	Started      time.Time
	LastProgress time.Time
	LastError    error // the latest failure of any request, even one that was then repeated with success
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
	uploads := slices.Collect(maps.Keys(e.inFlight))
	e.mu.Unlock()

	list := make([]Status, len(uploads))
	for i, upload := range uploads {
		list[i] = upload.snapshot()
	}
	slices.SortFunc(list, func(a, b Status) int { return a.Started.Compare(b.Started) })
	return list
}

// A progress is the live record of one call to Upload, from which a Status is made.
type progress struct {
	mu     sync.Mutex // guards the fields below, and those of each partProgress
	status Status
	parts  map[int]*partProgress
}

// startTracking makes an upload of key appear in InFlight, until stopTracking is called.
func (e *Engine) startTracking(key string) *progress {
	now := time.Now()
	p := &progress{
		status: Status{Key: key, Phase: "waiting for another write of this key", Started: now, LastProgress: now},
		parts:  map[int]*partProgress{},
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.inFlight[p] = struct{}{}
	return p
}

func (e *Engine) stopTracking(p *progress) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.inFlight, p)
}

func (p *progress) snapshot() Status {
	p.mu.Lock()
	status := p.status
	for _, part := range p.parts {
		status.Parts = append(status.Parts, part.PartStatus)
		status.Sent += part.Sent
	}
	p.mu.Unlock()

	slices.SortFunc(status.Parts, func(a, b PartStatus) int { return cmp.Compare(a.Number, b.Number) })
	return status
}

func (p *progress) beginAttempt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.Attempt++
	p.status.UploadID = ""
	p.status.Sent = 0
}

func (p *progress) setPhase(phase string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.Phase = phase
}

func (p *progress) setLastError(request string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.LastError = fmt.Errorf("%s: %w", request, err)
}

func (p *progress) setUploadID(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.UploadID = id
}

func (p *progress) addPart(number int, size int64) *partProgress {
	part := &partProgress{upload: p, PartStatus: PartStatus{Number: number, Size: size}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.parts[number] = part
	return part
}

func (p *progress) removePart(number int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.Sent += p.parts[number].Sent
	delete(p.parts, number)
}

// A partProgress is the live record of one part in flight.
type partProgress struct {
	upload *progress
	PartStatus
}

func (p *partProgress) beginTry(try int) {
	p.upload.mu.Lock()
	defer p.upload.mu.Unlock()
	p.Attempt = try
	p.Sent = 0
}

func (p *partProgress) isFirstTry() bool {
	p.upload.mu.Lock()
	defer p.upload.mu.Unlock()
	return p.Attempt == 1
}

func (p *partProgress) addSent(n int) {
	p.upload.mu.Lock()
	defer p.upload.mu.Unlock()
	p.Sent = min(p.Size, p.Sent+int64(n))
	p.upload.status.LastProgress = time.Now()
}
