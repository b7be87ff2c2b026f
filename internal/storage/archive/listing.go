package archive

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// What follows the last dot in the keys of a segment's three objects.
const (
	LogSuffix      = "log"
	IndexesSuffix  = "indexes"
	ManifestSuffix = "rsm-manifest"
)

// An Object is what a listing says of one of a segment's three objects.
type Object struct {
	Listed   bool
	Size     int64
	Modified time.Time
}

// An Identity is what a segment's key says of it.
type Identity struct {
	// Name's Prefix is longer than the archive's for a segment in a folder below that.
	segment.Name
	Topic, TopicID, ID string
	Partition          int32
	Start              int64 // its first offset
}

// PartitionName returns the topic and the partition as Kafka writes them.
func (id Identity) PartitionName() string { return fmt.Sprint(id.Topic, "-", id.Partition) }

// A Segment is the objects that share a name, whether or not all three are there. Or it is one run of a pack.
type Segment struct {
	Identity
	LogObject, IndexesObject, ManifestObject Object

	// Describe sets About from the manifest, or Err if that is damaged. It sets neither if there is no manifest.
	About *segment.Description
	Err   error

	// Pack and Run are set for a run. It always has About, has none of the three objects, and its Name is the pack's.
	Pack *Pack
	Run  *pack.Run
}

// Objects yields each object that was listed, with its key. The manifest comes first, as it must when they are deleted.
func (s *Segment) Objects(yield func(string, Object) bool) {
	if s.ManifestObject.Listed && !yield(s.Manifest(), s.ManifestObject) {
		return
	}
	if s.LogObject.Listed && !yield(s.Log(), s.LogObject) {
		return
	}
	if s.IndexesObject.Listed {
		yield(s.Indexes(), s.IndexesObject)
	}
}

// StoredBytes returns the size of its objects together.
func (s *Segment) StoredBytes() int64 {
	if s.Pack != nil {
		return pack.StoredSize(s.Run.Size)
	}
	return s.LogObject.Size + s.IndexesObject.Size + s.ManifestObject.Size
}

// Complete reports whether all three objects were listed. A run is always complete.
func (s *Segment) Complete() bool {
	if s.Pack != nil {
		return true
	}
	return s.LogObject.Listed && s.IndexesObject.Listed && s.ManifestObject.Listed
}

// segmentKey matches <topic>-<topic id>/<partition>/<first offset>-<segment id>.
var segmentKey = regexp.MustCompile(`^([^/]+)-([\w-]{22})/(0|[1-9]\d{0,8})/(\d{20})-([\w-]{22})$`)

// ParseKey reads a key under the archive's prefix, if it is that of a segment's object.
func (a *Archive) ParseKey(key string) (id Identity, suffix string, ok bool) {
	rest, underPrefix := strings.CutPrefix(key, a.Prefix)
	dot := strings.LastIndexByte(rest, '.')
	if !underPrefix || dot < 0 {
		return Identity{}, "", false
	}
	suffix = rest[dot+1:]
	if suffix != LogSuffix && suffix != IndexesSuffix && suffix != ManifestSuffix {
		return Identity{}, "", false
	}

	// The name is the last three elements of the path. Any folders before them lengthen the prefix.
	slash := dot
	for range 3 {
		slash = strings.LastIndexByte(rest[:max(slash, 0)], '/')
	}
	match := segmentKey.FindStringSubmatch(rest[slash+1 : dot])
	if match == nil {
		return Identity{}, "", false
	}

	partition, _ := strconv.Atoi(match[3]) // Nine digits always fit.
	start, err := strconv.ParseInt(match[4], 10, 64)
	id = Identity{
		Name:      segment.Name{Prefix: key[:len(a.Prefix)+slash+1], Key: match[0]},
		Topic:     match[1],
		TopicID:   match[2],
		ID:        match[5],
		Partition: int32(partition),
		Start:     start,
	}
	return id, suffix, err == nil
}

// List returns the segments whose keys begin with under after the prefix, in the order of their keys.
func (a *Archive) List(ctx context.Context, under string) ([]*Segment, error) {
	segments, _, err := a.ListWithPacks(ctx, under)
	return segments, err
}

// ListWithPacks is List, and also returns the packs that it comes across. They have yet to be described.
func (a *Archive) ListWithPacks(ctx context.Context, under string) (segments []*Segment, packs []*Pack, err error) {
	a.Progress.Begin("listing objects", 0)
	byName := map[segment.Name]*Segment{}
	send := func(ctx context.Context, request func(context.Context) error) error {
		return a.Do(ctx, "list "+a.Bucket.Name(), request)
	}
	err = store.Walk(ctx, a.Bucket, a.Prefix+under, send, func(page []store.Info) {
		for _, info := range page {
			if p := a.parsePack(info); p != nil {
				packs = append(packs, p)
				continue
			}
			id, suffix, ok := a.ParseKey(info.Key)
			if !ok {
				continue
			}
			s := byName[id.Name]
			if s == nil {
				s = &Segment{Identity: id}
				byName[id.Name] = s
				segments = append(segments, s)
			}
			s.setObject(suffix, Object{Listed: true, Size: info.Size, Modified: info.Modified})
		}
		a.Progress.Add(len(page))
	})
	if err != nil {
		return nil, nil, err
	}
	slices.SortFunc(segments, compareKeys)
	return segments, packs, nil
}

func (s *Segment) setObject(suffix string, object Object) {
	switch suffix {
	case LogSuffix:
		s.LogObject = object
	case IndexesSuffix:
		s.IndexesObject = object
	case ManifestSuffix:
		s.ManifestObject = object
	}
}

// compareKeys orders segments by their whole keys. It joins prefix and key only when it must, since there may be millions.
func compareKeys(a, b *Segment) int {
	if a.Prefix == b.Prefix {
		return strings.Compare(a.Key, b.Key)
	}
	return strings.Compare(a.String(), b.String())
}

// Describe reads the manifests of those segments that have no description yet. A damaged
// one is its segment's Err, and one that has been deleted meanwhile is no longer listed.
func (a *Archive) Describe(ctx context.Context, segments []*Segment) error {
	var unread []*Segment
	for _, s := range segments {
		if s.About == nil && s.ManifestObject.Listed {
			unread = append(unread, s)
		}
	}
	return Each(ctx, a, "reading manifests", RequestsAtOnce, unread, func(ctx context.Context, s *Segment) error {
		data, _, err := a.ReadManifest(ctx, s.Name)
		switch {
		case store.ClassOf(err) == store.NotFound:
			s.ManifestObject = Object{}
		case IsDamage(err):
			s.Err = err
		case err != nil:
			return err
		default:
			s.DescribeFrom(data)
		}
		return nil
	})
}

// DescribeFrom sets About from the bytes of the segment's manifest, or Err if they are damaged.
func (s *Segment) DescribeFrom(manifest []byte) {
	about, err := segment.Describe(manifest)
	if err == nil && !s.matches(about) {
		err = fmt.Errorf("damaged: it describes another segment, %.30s of %.300s-%d at offset %d",
			about.ID, about.Topic, about.Partition, about.Start)
	}
	if err != nil {
		s.Err = store.Errorf(store.Corrupt, "%s: %w", s.Manifest(), err)
		return
	}
	s.Topic = s.Topic[len(s.Topic)-len(about.Topic):]

	// These strings are equal already. Those from the key share its memory, which matters with millions of segments.
	about.Topic = s.Topic
	about.TopicID = s.TopicID
	about.ID = s.ID
	s.About = about
}

// matches reports whether a manifest describes the segment that its key names.
func (id Identity) matches(about *segment.Description) bool {
	// A prefix that does not end in a slash runs into the topic's name, so the key's topic need only end with the manifest's.
	if about.Topic == "" || !strings.HasSuffix(id.Topic, about.Topic) {
		return false
	}
	return about.ID == id.ID && about.TopicID == id.TopicID && about.Partition == id.Partition && about.Start == id.Start
}
