package monitor

import (
	"time"

	"github.com/yarder-project/yarder/internal/storage/upload"
)

// maxActivityRows bounds the uploads and the failures that a page shows. /status has all uploads.
const maxActivityRows = 50

// An Activity is a process's dealings with the store, as the template "activity" shows them.
type Activity struct {
	Uploads  []Upload
	Failures []Failure // the newest first
	Caches   []Cache
}

// NewActivity keeps as many uploads and failures as a page shows.
func NewActivity(uploads []Upload, failures []Failure, caches []Cache) Activity {
	return Activity{
		Uploads:  uploads[:min(len(uploads), maxActivityRows)],
		Failures: failures[:min(len(failures), maxActivityRows)],
		Caches:   caches,
	}
}

// A Failure is something that went wrong.
type Failure struct {
	At    time.Time
	What  string
	Cause string
}

// A Cache says how full one of the process's caches is.
type Cache struct {
	Name string `json:"name"`
	Used int64  `json:"usedBytes"`
	Room int64  `json:"maxBytes"`
}

// NewCache describes a cache by what its size function reports now.
func NewCache(name string, size func() (used, room int64)) Cache {
	used, room := size()
	return Cache{Name: name, Used: used, Room: room}
}

// An Upload is an upload in flight, as /status shows it.
type Upload struct {
	Key          string    `json:"key"`
	Step         string    `json:"step"`
	Attempt      int       `json:"attempt"`
	Sent         int64     `json:"sent"`
	Started      time.Time `json:"started"`
	LastProgress time.Time `json:"lastProgress"`
	Error        string    `json:"error,omitempty"` // the latest failure of any of its requests
	Parts        []Part    `json:"parts"`
}

// A Part is a part of an Upload that is being sent.
type Part struct {
	Number  int   `json:"number"`
	Attempt int   `json:"attempt"`
	Size    int64 `json:"size"`
	Sent    int64 `json:"sent"`
}

// Uploads returns the uploads that an engine has in flight. Its lists are never nil, so that JSON shows them as [].
func Uploads(engine *upload.Engine) []Upload {
	uploads := []Upload{}
	for _, status := range engine.InFlight() {
		shown := Upload{
			Key:          status.Key,
			Step:         status.Phase,
			Attempt:      status.Attempt,
			Sent:         status.Sent,
			Started:      status.Started,
			LastProgress: status.LastProgress,
			Parts:        []Part{},
		}
		if status.LastError != nil {
			shown.Error = status.LastError.Error()
		}
		for _, part := range status.Parts {
			shown.Parts = append(shown.Parts, Part(part))
		}
		uploads = append(uploads, shown)
	}
	return uploads
}
