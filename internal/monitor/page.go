package monitor

import (
	_ "embed" // the page
	"fmt"
	"html/template"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/yarder-project/yarder/internal/version"
)

// maxRows bounds each table of the page. /status has the rest.
const maxRows = 50

// A Page is what / shows. Everything in it is text, never markup.
type Page struct {
	Title      string
	Facts      [][2]string
	Problems   []string
	Partitions Table
	Uploads    []Upload
	Failures   []Failure // the newest first
	Caches     []Cache
}

// A Table is rows with the worst first.
type Table struct {
	Title, Empty string
	Columns      []string
	Rows         []Row
}

// A Row has a cell for each column.
type Row struct {
	Bad   bool
	Cells []any
}

// A Failure is something that went wrong.
type Failure struct {
	At    time.Time
	What  string
	Cause string
}

// A Cache says how full one is.
type Cache struct {
	Name string `json:"name"`
	Used int64  `json:"usedBytes"`
	Room int64  `json:"maxBytes"`
}

// NewCache is for a cache's two numbers.
func NewCache(name string, size func() (used, room int64)) Cache {
	used, room := size()
	return Cache{name, used, room}
}

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"bytes":   func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) },
	"since":   func(t time.Time) time.Duration { return time.Since(t).Round(time.Second) },
	"now":     func() string { return time.Now().UTC().Format(time.DateTime) },
	"version": version.String,
}).Parse(pageText))

func servePage(w http.ResponseWriter, p Page) {
	if n := len(p.Partitions.Rows); n > maxRows {
		p.Partitions.Title, p.Partitions.Rows = fmt.Sprintf("%s (the first %d of %d)", p.Partitions.Title, maxRows, n), p.Partitions.Rows[:maxRows]
	}
	p.Uploads, p.Failures = p.Uploads[:min(len(p.Uploads), maxRows)], p.Failures[:min(len(p.Failures), maxRows)]
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	w.Header().Set("Cache-Control", "no-store")
	_ = pageTemplate.Execute(w, p) // the client may have gone
}
