package journal

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// The key of every file begins with FilePrefix, and that of every snapshot with SnapshotPrefix.
const (
	FilePrefix     = "journal/"
	SnapshotPrefix = "snapshots/"
)

const snapshotTimeLayout = "20060102T150405.000Z"

var (
	fileKeyForm     = regexp.MustCompile(`^` + FilePrefix + `(\d{20})\.v1\.zst$`)
	snapshotKeyForm = regexp.MustCompile(`^` + SnapshotPrefix + `(\d{20})-(.*)\.(v1\.sqlite|v2)\.zst$`)
)

// FileKey names the file with a number.
func FileKey(number int64) string { return fmt.Sprintf("%s%020d.v1.zst", FilePrefix, number) }

// ParseFileKey returns the number of the file that a key names.
func ParseFileKey(key string) (number int64, ok bool) {
	match := fileKeyForm.FindStringSubmatch(key)
	if match == nil {
		return 0, false
	}
	number, err := strconv.ParseInt(match[1], 10, 64)
	return number, err == nil
}

// A Snapshot is what a snapshot's key says.
type Snapshot struct {
	Key string
	// IsVersion1 says that it is a copy of a SQLite file, from a release that had no journal.
	IsVersion1 bool
	// Number is that of the file at whose stamp it was taken. For version 1 it is the snapshot's id among the catalog's objects.
	Number int64
	Time   time.Time
}

func snapshotKey(number, millis int64) string {
	return fmt.Sprintf("%s%020d-%s.v2.zst", SnapshotPrefix, number, time.UnixMilli(millis).UTC().Format(snapshotTimeLayout))
}

// ParseSnapshotKey reports false for a key that is not a snapshot's.
func ParseSnapshotKey(key string) (Snapshot, bool) {
	match := snapshotKeyForm.FindStringSubmatch(key)
	if match == nil {
		return Snapshot{}, false
	}
	number, numberErr := strconv.ParseInt(match[1], 10, 64)
	taken, timeErr := time.Parse(snapshotTimeLayout, match[2])
	return Snapshot{Key: key, IsVersion1: match[3] != "v2", Number: number, Time: taken}, numberErr == nil && timeErr == nil
}
