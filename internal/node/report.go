package node

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/janitor"
	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/wal"
)

// StrayKeep is how long objects that were written after a restore's snapshot stay in the bucket.
const StrayKeep = 7 * 24 * time.Hour

// A Report says what a restore brought back.
type Report struct {
	Cluster  string    `json:"cluster"`
	Snapshot string    `json:"snapshot"` // "" if there was none
	AsOf     time.Time `json:"asOf,omitzero"`

	Topics     int   `json:"topics"`
	Partitions int   `json:"partitions"`
	Offsets    int64 `json:"offsets"`
	Groups     int   `json:"groups"`

	// What was written to the WAL after the snapshot, and is not restored.
	LaterWALFiles int   `json:"laterWalFiles"`
	LaterWALBytes int64 `json:"laterWalBytes"`
	// Missing are objects that the snapshot needs and the bucket lacks.
	Missing []string `json:"missing"`
}

// survey holds a catalog against a listing of its bucket, and returns the cluster's objects that it does not know.
func (r *Report) survey(ctx context.Context, c *catalog.Catalog, listing []store.Info) (strays []catalog.Object, err error) {
	topics, topicsErr := c.Topics(ctx)
	partitions, partitionsErr := c.Partitions(ctx)
	groups, groupsErr := c.Groups(ctx)
	objects, objectsErr := c.Inventory(ctx)
	if err := errors.Join(topicsErr, partitionsErr, groupsErr, objectsErr); err != nil {
		return nil, err
	}
	r.Topics, r.Partitions, r.Groups = len(topics), len(partitions), len(groups)
	for _, p := range partitions {
		r.Offsets += p.End - p.Start
	}
	ours, known, sizes := map[string]bool{}, map[string]catalog.Object{}, map[string]int64{}
	for _, t := range topics {
		ours[t.Name+"-"+t.ID.String()] = true
	}
	for _, o := range objects {
		known[o.Key] = o
	}
	for _, info := range listing {
		sizes[info.Key] = info.Size
		o := catalog.Object{Key: info.Key}
		switch folder, _, _ := strings.Cut(info.Key, "/"); {
		case folder+"/" == wal.Prefix && path.Ext(o.Key) == ".wal":
			if o.Kind = catalog.WAL; known[o.Key].State != catalog.Garbage && info.Size > known[o.Key].Size {
				r.LaterWALFiles, r.LaterWALBytes = r.LaterWALFiles+1, r.LaterWALBytes+info.Size-known[o.Key].Size
			}
		case folder+"/" == janitor.SnapshotPrefix:
			if o.ID, _, err = janitor.ParseSnapshotKey(o.Key); err == nil {
				o.Kind = catalog.Snapshot
			}
		case ours[folder]:
			o.Kind, o.Key = catalog.Segment, strings.TrimSuffix(o.Key, path.Ext(o.Key))
		}
		if _, ok := known[o.Key]; !ok && o.Kind != "" {
			strays, known[o.Key] = append(strays, o), o
		}
	}
	for _, o := range objects {
		if o.Kind == catalog.Segment {
			o.Key += ".log"
		}
		if o.Kind != catalog.Snapshot && o.State != catalog.Garbage && sizes[o.Key] < o.Size {
			r.Missing = append(r.Missing, o.Key)
		}
	}
	return strays, nil
}
