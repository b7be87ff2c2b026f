package monitor

import (
	_ "embed" // for page.html
	"fmt"
	"html/template"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/yarder-project/yarder/internal/version"
)

// maxRows bounds each table of the page. The rest is in /status.
const maxRows = 50

// A Page is the content of the status page at /. Everything in it is text, never markup.
type Page struct {
	Title      string
	Facts      [][2]string // pairs of a name and a value
	Problems   []string
	Partitions Table
	Uploads    []Upload
	Failures   []Failure // the newest first
	Caches     []Cache
}

// A Table has its worst rows first, since only the first maxRows are shown.
type Table struct {
	Title   string
	Empty   string // the text to show when there are no rows
	Columns []string
	Rows    []Row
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

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"bytes":   func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) },
	"since":   func(t time.Time) time.Duration { return time.Since(t).Round(time.Second) },
	"now":     func() string { return time.Now().UTC().Format(time.DateTime) },
	"version": version.String,
}).Parse(pageText))

func servePage(w http.ResponseWriter, page Page) {
	if rows := len(page.Partitions.Rows); rows > maxRows {
		page.Partitions.Title = fmt.Sprintf("%s (the first %d of %d)", page.Partitions.Title, maxRows, rows)
		page.Partitions.Rows = page.Partitions.Rows[:maxRows]
	}
	page.Uploads = page.Uploads[:min(len(page.Uploads), maxRows)]
	page.Failures = page.Failures[:min(len(page.Failures), maxRows)]

	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	w.Header().Set("Cache-Control", "no-store")
	_ = pageTemplate.Execute(w, page) // The client may have gone.
}
