// Package audit holds a tiered bucket against Kafka's record of it, and removes what that proves to be garbage.
//
// The proof rests on an order, and on no clock. Kafka records a copy before it writes a
// byte, so whatever was listed before the record was read to its end is in that record.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Report is what an audit found. Each list is in the order of keys or partitions.
type Report struct {
	Segments   int `json:"segments"`   // that Kafka counts on
	Partitions int `json:"partitions"` // of topics that tier
	// Foreign counts the segments that are not this cluster's to judge.
	Foreign int `json:"foreign"`
	// Incomplete says why Kafka's record may lack something. Then nothing is proved to be garbage.
	Incomplete string `json:"incomplete,omitempty"`
	// StoreError says why the bucket could not be checked. What Kafka's record alone shows is still reported.
	StoreError string `json:"storeError,omitempty"`

	Stalled     []Stall   `json:"stalled"`
	Unfinished  []Copy    `json:"unfinished"`
	Missing     []Copy    `json:"missing"`
	Orphans     []Garbage `json:"orphans"`
	Uploads     []Garbage `json:"uploads"`
	WastedBytes int64     `json:"wastedBytes"`
	Notes       []string  `json:"notes"`
}

// Healthy reports whether nothing needs an operator. Leader changes leave unfinished copies, which Kafka's retention removes.
func (r *Report) Healthy() bool {
	return r.Incomplete == "" && r.StoreError == "" && len(r.Stalled)+len(r.Missing)+len(r.Orphans)+len(r.Uploads) == 0
}

// A Copy is a segment in Kafka's record.
type Copy struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Segment   string    `json:"segment"`
	First     int64     `json:"firstOffset"`
	Last      int64     `json:"lastOffset"`
	Broker    int32     `json:"broker"`
	Started   time.Time `json:"started"`
	Bytes     int64     `json:"bytes"`           // in the bucket
	Lacks     []string  `json:"lacks,omitempty"` // keys
}

// Garbage is an object or a multipart upload that Kafka will never read.
type Garbage struct {
	Key    string    `json:"key"`
	Upload string    `json:"upload,omitempty"`
	Bytes  int64     `json:"bytes"`
	Since  time.Time `json:"since,omitzero"` // when it was last written, if the store says
	Reason string    `json:"reason"`
}

// An auditor is one audit under way.
type auditor struct {
	*archive.Archive
	*Report
	cluster *Cluster
	cutoff  int64

	listed  map[string]*archive.Segment // by name
	uploads []store.Upload
	view    *view
	ledger  *ledger
	deleted map[string]bool // topic ids
}

// Audit changes nothing. What has been under way for longer than overdue is taken to be stuck.
func Audit(ctx context.Context, a *archive.Archive, c *Cluster, overdue time.Duration) (_ *Report, err error) {
	u := &auditor{
		Archive: a, cluster: c, cutoff: time.Now().Add(-overdue).UnixMilli(), ledger: newLedger(a.Prefix),
		Report: &Report{Stalled: []Stall{}, Unfinished: []Copy{}, Missing: []Copy{}, Orphans: []Garbage{}, Uploads: []Garbage{}, Notes: []string{}},
	}
	steps := []func(context.Context) error{
		u.inStore(u.probeStore),
		u.inStore(u.list),
		u.readKafka,
		u.findMissing,
		u.findStalls,
		u.inStore(u.findOrphans),
		u.inStore(u.findUploads),
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	if u.StoreError != "" {
		u.blameStore()
	}
	for _, e := range u.ledger.entries {
		if e.state == copyFinished && !u.deleted[e.key.topicID] {
			u.Segments++
		} else if e.state == copyStarted && e.begun < u.cutoff && !u.deleted[e.key.topicID] {
			u.Unfinished = append(u.Unfinished, u.copyOf(e))
			u.WastedBytes += u.copyOf(e).Bytes
		}
	}
	for _, copies := range [][]Copy{u.Unfinished, u.Missing} {
		slices.SortFunc(copies, func(a, b Copy) int {
			return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.First, b.First), a.Started.Compare(b.Started))
		})
	}
	for _, g := range slices.Concat(u.Orphans, u.Uploads) {
		u.WastedBytes += g.Bytes
	}
	return u.Report, nil
}

func (u *auditor) note(format string, args ...any) {
	u.Notes = append(u.Notes, fmt.Sprintf(format, args...))
}

func (u *auditor) list(ctx context.Context) (err error) {
	if u.uploads, err = u.listUploads(ctx); store.ClassOf(err) == store.Denied || store.ClassOf(err) == store.Permanent && err != nil {
		u.note("multipart uploads were not checked: %v", err)
	} else if err != nil {
		return err
	}
	segments, err := u.List(ctx, "")
	u.listed = make(map[string]*archive.Segment, len(segments))
	for _, s := range segments {
		u.listed[s.String()] = s
	}
	return err
}

func (u *auditor) readKafka(ctx context.Context) (err error) {
	if u.view, err = u.cluster.look(ctx); err != nil {
		return err
	}
	if err := u.ledger.catchUp(ctx, u.cluster, &u.Progress); err != nil {
		return err
	}
	u.Partitions = len(u.view.partitions)
	u.deleted, err = u.cluster.deleted(ctx, u.view, u.ledger.topics)
	return err
}

func (u *auditor) copyOf(e *entry) Copy {
	c := Copy{Topic: e.topic, Partition: e.partition, Segment: e.key.id, First: e.start, Last: e.end - 1, Broker: e.broker, Started: time.UnixMilli(e.begun).UTC()}
	if s := u.listed[e.name.String()]; s != nil {
		c.Bytes = s.Stored()
	}
	return c
}

// findMissing looks again at what the listing lacked, which may have been written
// since, and then asks Kafka again, which may have deleted it meanwhile.
func (u *auditor) findMissing(ctx context.Context) error {
	if u.StoreError != "" {
		return nil
	}
	type suspect struct {
		*entry
		lacks []string
	}
	elsewhere := map[string]string{}
	for _, s := range u.listed {
		if s.Prefix != u.Prefix {
			elsewhere[s.Key] = s.Prefix
		}
	}
	var suspects []*suspect
	direct := len(u.listed) > len(elsewhere)
	for _, e := range u.ledger.entries {
		if s := u.listed[e.name.String()]; e.state != copyFinished || u.deleted[e.key.topicID] || s != nil && s.Whole() {
			continue
		} else if prefix, ok := elsewhere[e.name.Key]; ok && !direct {
			return fmt.Errorf("this cluster's segments are under %s in the bucket; name that as the store's prefix", prefix)
		}
		suspects = append(suspects, &suspect{entry: e})
	}
	err := archive.Each(ctx, u.Archive, "looking for segments", archive.RequestsAtOnce, suspects, func(ctx context.Context, s *suspect) error {
		for _, key := range []string{s.name.Log(), s.name.Indexes(), s.name.Manifest()} {
			if there, err := u.Exists(ctx, key); err != nil {
				return err
			} else if !there {
				s.lacks = append(s.lacks, key)
			}
		}
		return nil
	})
	if err != nil {
		return u.storeFailed(ctx, err)
	}
	if len(suspects) > 0 {
		err = u.ledger.catchUp(ctx, u.cluster, &u.Progress)
	}
	for _, s := range suspects {
		if c := u.copyOf(s.entry); s.state == copyFinished && len(s.lacks) > 0 {
			c.Lacks = s.lacks
			u.Missing = append(u.Missing, c)
		}
	}
	return err
}

func (u *auditor) findStalls(ctx context.Context) error {
	j := judge{cutoff: u.cutoff, broker: u.cluster.seeds[0], firstAfterCutoff: func(p *live) (int64, error) {
		listed, err := u.cluster.admin.ListOffsetsAfterMilli(ctx, u.cutoff, p.topic)
		return offsetIn(listed, err, p)
	}}
	for _, p := range slices.SortedFunc(maps.Values(u.view.partitions), func(a, b *live) int {
		return cmp.Or(strings.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
	}) {
		entries := u.ledger.partitions[p.partitionKey]
		if p.unknown != nil {
			u.note("%s-%d was not checked: %v", p.topic, p.index, p.unknown)
		} else if p.start < p.localStart && !slices.ContainsFunc(entries, func(e *entry) bool { return e.finished > 0 && e.start < p.localStart && p.start < e.end }) {
			u.ledger.lacks("%s-%d has offsets %d to %d in the bucket alone, and %s has no record of them", p.topic, p.index, p.start, p.localStart-1, metadataTopic)
		}
		if stall := j.stall(p, entries); stall != nil {
			u.Stalled = append(u.Stalled, *stall)
		}
	}
	u.Incomplete = u.ledger.flaw
	return nil
}
