package emulator

import (
	"fmt"
	"path"
	"slices"
	"strings"

	proxy "github.com/yarder-project/yarder/test/faultproxy"
)

// A Folder is a kind of object.
type Folder string

// The folders.
const (
	WALFiles Folder = "WAL files"
	// The last release's segments count as packs.
	Packs Folder = "packs"
	// The journal is its files and its snapshots.
	Journal Folder = "the journal"
	// The rest are the owner's files. Listings and batch deletes, which name no key, count here too.
	Others Folder = "the rest"
)

var segmentSuffixes = []string{".log", ".indexes", ".rsm-manifest"}

func folderOf(key string) Folder {
	switch {
	case strings.Contains(key, "/wal/"):
		return WALFiles
	case strings.Contains(key, "/packs/"), slices.Contains(segmentSuffixes, path.Ext(key)):
		return Packs
	case strings.Contains(key, "/journal/"), strings.Contains(key, "/snapshots/"):
		return Journal
	}
	return Others
}

// The prices of docs/sizing.md, in dollars for one request.
const (
	putPrice = 5.0 / 1e6
	getPrice = 0.4 / 1e6
)

// The requests that write objects, and those that read them.
var (
	Writes = []proxy.Op{proxy.Put, proxy.Create, proxy.Part, proxy.Complete}
	Reads  = []proxy.Op{proxy.Get, proxy.Head}
)

// priceOf prices listings and batch deletes as PUTs. S3 charges nothing for a request whose method is DELETE.
func priceOf(op proxy.Op) float64 {
	switch op {
	case proxy.Get, proxy.Head:
		return getPrice
	case proxy.Delete, proxy.Abort:
		return 0
	}
	return putPrice
}

type requestClass struct {
	op     proxy.Op
	folder Folder
}

// A Tally adds up requests.
type Tally struct{ Requests, Bytes, Dollars float64 }

// Traffic is the requests that a bucket has served.
type Traffic map[requestClass]Tally

// Sum adds up the requests of these kinds for objects in these folders. An empty list stands for all.
func (t Traffic) Sum(ops []proxy.Op, folders ...Folder) (total Tally) {
	for class, counted := range t {
		wantedOp := len(ops) == 0 || slices.Contains(ops, class.op)
		wantedFolder := len(folders) == 0 || slices.Contains(folders, class.folder)
		if wantedOp && wantedFolder {
			total.Requests += counted.Requests
			total.Bytes += counted.Bytes
			total.Dollars += counted.Requests * priceOf(class.op)
		}
	}
	return total
}

// String has a line for each class, to show where the requests went.
func (t Traffic) String() string {
	var lines []string
	for class, counted := range t {
		lines = append(
			lines,
			fmt.Sprintf("    %s, %s: %.0f requests, %.1f MB", class.folder, class.op, counted.Requests, counted.Bytes/1e6),
		)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
