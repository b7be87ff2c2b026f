package snapshots

import (
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// A summary counts what a snapshot changes, for the properties that Iceberg's specification suggests. Engines plan by the totals.
type summary struct{ added, removed counts }

type counts struct{ dataFiles, deleteFiles, records, positionDeletes, bytes int64 }

// count takes a data file or a file of position deletes. Equality deletes are never added or removed.
func (c *counts) count(file iceberg.DataFile) {
	c.bytes += file.FileSizeBytes()
	if file.ContentType() == iceberg.EntryContentData {
		c.dataFiles++
		c.records += file.Count()
	} else {
		c.deleteFiles++
		c.positionDeletes += file.Count()
	}
}

func (s summary) properties(parent *table.Snapshot) iceberg.Properties {
	properties := iceberg.Properties{"engine-name": "yarder"}
	set := func(key string, value int64) { properties[key] = strconv.FormatInt(value, 10) }
	for _, metric := range []struct {
		name           string
		removal        string
		added, removed int64
	}{
		{"data-files", "deleted-", s.added.dataFiles, s.removed.dataFiles},
		{"records", "deleted-", s.added.records, s.removed.records},
		{"files-size", "removed-", s.added.bytes, s.removed.bytes},
		{"delete-files", "removed-", s.added.deleteFiles, s.removed.deleteFiles},
		{"position-deletes", "removed-", s.added.positionDeletes, s.removed.positionDeletes},
		{"equality-deletes", "removed-", 0, 0},
	} {
		if metric.added > 0 {
			set("added-"+metric.name, metric.added)
		}
		if metric.removed > 0 {
			set(metric.removal+metric.name, metric.removed)
		}
		if before, known := totalOf(parent, "total-"+metric.name); known {
			set("total-"+metric.name, before+metric.added-metric.removed)
		}
	}
	return properties
}

func totalOf(snapshot *table.Snapshot, key string) (total int64, known bool) {
	if snapshot == nil {
		return 0, true
	}
	if snapshot.Summary == nil {
		return 0, false
	}
	total, err := strconv.ParseInt(snapshot.Summary.Properties[key], 10, 64)
	return total, err == nil
}
