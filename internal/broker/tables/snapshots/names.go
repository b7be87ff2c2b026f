package snapshots

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// A fileKind says where under a table's location a file lies, and how its name ends. The whole is DIRECTORY/yarder-SEQUENCE-RANDOM-SUFFIX.
// Partition values are not in it, since they are users' text.
type fileKind struct{ directory, suffix string }

var (
	kindData         = fileKind{"data", "data.parquet"}
	kindDeletes      = fileKind{"data", "deletes.parquet"}
	kindManifest     = fileKind{"metadata", "manifest.avro"}
	kindManifestList = fileKind{"metadata", "list.avro"}
)

const (
	namePrefix   = "yarder"
	randomLength = 20
)

// newLocation names a file of the commit that follows base.
func newLocation(base *warehouse.Table, kind fileKind) string {
	random := strings.ToLower(rand.Text()[:randomLength])
	return fmt.Sprintf("%s%s/%s-%010d-%s-%s", directoryOf(base), kind.directory, namePrefix, nextSequence(base), random, kind.suffix)
}

func nextSequence(base *warehouse.Table) int64 { return base.Metadata.LastSequenceNumber() + 1 }

// directoryOf returns the table's location, with a slash at its end.
func directoryOf(t *warehouse.Table) string {
	return strings.TrimSuffix(t.Metadata.Location(), "/") + "/"
}

// sequenceOf returns the sequence number in a path under a table's location, if newLocation could have made it.
func sequenceOf(path string) (sequence int64, ok bool) {
	directory, name, _ := strings.Cut(path, "/")
	parts := strings.Split(name, "-")
	if len(parts) != 4 || parts[0] != namePrefix || len(parts[2]) != randomLength || strings.Contains(name, "/") {
		return 0, false
	}
	switch (fileKind{directory, parts[3]}) {
	case kindData, kindDeletes, kindManifest, kindManifestList:
		number, err := strconv.ParseUint(parts[1], 10, 63)
		return int64(number), err == nil
	default:
		return 0, false
	}
}
