package archive

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// An Object is one of a segment's three.
type Object struct {
	Listed   bool
	Size     int64
	Modified time.Time
}

// A Place is what a segment's key says of it.
type Place struct {
	// Name's Prefix is longer than the archive's for a segment in a folder below that.
	segment.Name
	Topic, TopicID, ID string
	Partition          int32
	Start              int64
}

// PartitionName returns the topic and the partition as Kafka writes them.
func (p Place) PartitionName() string { return fmt.Sprint(p.Topic, "-", p.Partition) }

// A Segment is the objects that share a name, whether or not all three are there.
type Segment struct {
	Place
	LogObject, IndexesObject, ManifestObject Object

	// Describe sets one of these, unless there is no manifest.
	About *segment.Description
	Err   error
}

// Objects yields the key of each object that was listed, in the order for deleting them.
func (s *Segment) Objects(yield func(string, Object) bool) {
	_ = (!s.ManifestObject.Listed || yield(s.Manifest(), s.ManifestObject)) &&
		(!s.LogObject.Listed || yield(s.Log(), s.LogObject)) &&
		(!s.IndexesObject.Listed || yield(s.Indexes(), s.IndexesObject))
}

// Stored returns the bytes of its objects.
func (s *Segment) Stored() int64 {
	return s.LogObject.Size + s.IndexesObject.Size + s.ManifestObject.Size
}

// Whole reports whether all three objects were listed.
func (s *Segment) Whole() bool {
	return s.LogObject.Listed && s.IndexesObject.Listed && s.ManifestObject.Listed
}

var segmentKey = regexp.MustCompile(`^([^/]+)-([\w-]{22})/(0|[1-9]\d{0,8})/(\d{20})-([\w-]{22})$`)

// Locate reads a key under the archive's prefix, if it is that of a segment's object.
func (a *Archive) Locate(key string) (p Place, suffix string, ok bool) {
	rest, under := strings.CutPrefix(key, a.Prefix)
	dot := strings.LastIndexByte(rest, '.')
	if suffix = rest[dot+1:]; !under || dot < 0 || suffix != "log" && suffix != "indexes" && suffix != "rsm-manifest" {
		return p, "", false
	}
	begin := dot
	for range 3 {
		begin = strings.LastIndexByte(rest[:max(begin, 0)], '/')
	}
	match := segmentKey.FindStringSubmatch(rest[begin+1 : dot])
	if match == nil {
		return p, "", false
	}
	partition, _ := strconv.Atoi(match[3]) // nine digits fit
	start, err := strconv.ParseInt(match[4], 10, 64)
	return Place{segment.Name{Prefix: key[:len(a.Prefix)+begin+1], Key: match[0]}, match[1], match[2], match[5], int32(partition), start}, suffix, err == nil
}

// List returns the segments whose keys begin with under after the prefix, in the order of their keys.
func (a *Archive) List(ctx context.Context, under string) (segments []*Segment, err error) {
	a.Progress.Begin("listing objects", 0)
	byName := map[segment.Name]*Segment{}
	send := func(ctx context.Context, request func(context.Context) error) error {
		return a.Do(ctx, "list "+a.Bucket.Name(), request)
	}
	err = store.Walk(ctx, a.Bucket, a.Prefix+under, send, func(page []store.Info) {
		for _, info := range page {
			place, suffix, ok := a.Locate(info.Key)
			if !ok {
				continue
			}
			s := byName[place.Name]
			if s == nil {
				s = &Segment{Place: place}
				byName[place.Name], segments = s, append(segments, s)
			}
			switch object := (Object{true, info.Size, info.Modified}); suffix {
			case "log":
				s.LogObject = object
			case "indexes":
				s.IndexesObject = object
			default:
				s.ManifestObject = object
			}
		}
		a.Progress.Add(len(page))
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(segments, compareKeys)
	return segments, nil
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
	unread := slices.DeleteFunc(slices.Clone(segments), func(s *Segment) bool { return s.About != nil || !s.ManifestObject.Listed })
	return Each(ctx, a, "reading manifests", RequestsAtOnce, unread, func(ctx context.Context, s *Segment) error {
		data, _, err := a.Manifest(ctx, s.Name)
		switch {
		case store.ClassOf(err) == store.NotFound:
			s.ManifestObject = Object{}
		case Damage(err):
			s.Err = err
		case err != nil:
			return err
		default:
			s.describe(data)
		}
		return nil
	})
}

func (s *Segment) describe(manifest []byte) {
	d, err := segment.Describe(manifest)
	// A prefix that does not end in a slash runs into the topic's name.
	if err == nil && (d.ID != s.ID || d.TopicID != s.TopicID || d.Partition != s.Partition || d.Start != s.Start || d.Topic == "" || !strings.HasSuffix(s.Topic, d.Topic)) {
		err = fmt.Errorf("damaged: it describes another segment, %.30s of %.300s-%d at offset %d", d.ID, d.Topic, d.Partition, d.Start)
	}
	if err != nil {
		s.Err = store.Errorf(store.Corrupt, "%s: %w", s.Manifest(), err)
		return
	}
	s.Topic = s.Topic[len(s.Topic)-len(d.Topic):]
	d.Topic, d.TopicID, d.ID = s.Topic, s.TopicID, s.ID // which share the key's memory
	s.About = d
}
