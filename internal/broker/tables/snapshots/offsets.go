package snapshots

// A snapshot's summary has the offsets under offsetsKey, as
//
//	1;TOPIC:OFFSETS;TOPIC:OFFSETS...
//
// where 1 is the version and TOPIC a topic's id. OFFSETS is base64 of DEFLATE of a signed varint for each partition:
// its next offset less that of the partition before it.
//
// Another engine may commit on top of these snapshots and then expire them all. So each commit also sets table properties
// with the offsets and the snapshot that they belong to. A rollback does not change those, so they are the last resort.

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	offsetsKey         = "yarder.offsets"
	offsetsSnapshotKey = "yarder.offsets.snapshot-id"
	offsetsSequenceKey = "yarder.offsets.sequence-number"

	offsetsVersion = "1"
	// maxPartitions bounds the offsets of all topics together.
	maxPartitions = 1 << 21
)

// Offsets has the next offset of each partition, by topic.
type Offsets map[topic.ID][]int64

// Covered returns the offsets up to which the table's current snapshot has the records. It is empty for a table that Yarder has
// never committed to, and it fails if another engine has left no way to know.
func Covered(t *warehouse.Table) (Offsets, error) {
	offsets, err := covered(t.Metadata)
	if err != nil {
		return nil, fmt.Errorf("find the offsets that the table %s covers: %w", t.Name, err)
	}
	return offsets, nil
}

func covered(metadata table.Metadata) (Offsets, error) {
	var oldest *table.Snapshot
	for snapshot := range ancestors(metadata, metadata.CurrentSnapshot()) {
		if text, has := offsetsOf(snapshot); has {
			return parseOffsets(text)
		}
		oldest = snapshot
	}

	properties := metadata.Properties()
	text, hasCommitted := properties[offsetsKey]
	switch {
	case !hasCommitted:
		return Offsets{}, nil
	case oldest != nil && oldest.SequenceNumber <= 1:
		// The whole history is here, and it was rolled back to before Yarder's first commit.
		return Offsets{}, nil
	case oldest != nil && followsLastCommit(metadata, oldest):
		return parseOffsets(text)
	default:
		return nil, errors.New("another engine has rolled it back or replaced it, and none of its remaining history has " + offsetsKey +
			" in its summary; make a snapshot that has it the current one, or drop the table so that it is written anew")
	}
}

// followsLastCommit reports whether a snapshot, whose ancestors have expired, descends from the one that the properties describe.
// Where several snapshots between the two have expired, it is taken to: a rollback among them has left no trace.
func followsLastCommit(metadata table.Metadata, snapshot *table.Snapshot) bool {
	properties := metadata.Properties()
	id, idErr := strconv.ParseInt(properties[offsetsSnapshotKey], 10, 64)
	sequence, sequenceErr := strconv.ParseInt(properties[offsetsSequenceKey], 10, 64)
	switch {
	case idErr != nil || sequenceErr != nil || snapshot.SequenceNumber <= sequence:
		return false
	case snapshot.ParentSnapshotID == nil:
		// A replaced table begins with no parent. PyIceberg also forgets a parent, but only one that it expires.
		return metadata.SnapshotByID(id) == nil
	case snapshot.SequenceNumber == sequence+1:
		return *snapshot.ParentSnapshotID == id
	default:
		return true
	}
}

func offsetsOf(snapshot *table.Snapshot) (text string, has bool) {
	if snapshot.Summary == nil {
		return "", false
	}
	text, has = snapshot.Summary.Properties[offsetsKey]
	return text, has
}

// ancestors yields a snapshot, which may be nil, and then its ancestors for as long as they have not expired.
func ancestors(metadata table.Metadata, snapshot *table.Snapshot) iter.Seq[*table.Snapshot] {
	return func(yield func(*table.Snapshot) bool) {
		seen := map[int64]bool{}
		for s := snapshot; s != nil && !seen[s.SnapshotID]; s = metadata.SnapshotByID(*s.ParentSnapshotID) {
			seen[s.SnapshotID] = true
			if !yield(s) || s.ParentSnapshotID == nil {
				return
			}
		}
	}
}

func offsetsProperties(snapshot *table.Snapshot) iceberg.Properties {
	text, _ := offsetsOf(snapshot)
	return iceberg.Properties{
		offsetsKey:         text,
		offsetsSnapshotKey: strconv.FormatInt(snapshot.SnapshotID, 10),
		offsetsSequenceKey: strconv.FormatInt(snapshot.SequenceNumber, 10),
	}
}

// overlay sets the offsets of the partitions that newer has.
func (o Offsets) overlay(newer Offsets) {
	for id, next := range newer {
		kept := o[id][min(len(next), len(o[id])):]
		o[id] = slices.Concat(next, kept)
	}
}

func formatOffsets(offsets Offsets) (string, error) {
	ids := slices.SortedFunc(maps.Keys(offsets), func(a, b topic.ID) int { return bytes.Compare(a[:], b[:]) })
	parts := []string{offsetsVersion}
	partitions := 0
	for _, id := range ids {
		partitions += len(offsets[id])
		if partitions > maxPartitions {
			return "", fmt.Errorf("a table can hold the offsets of at most %d partitions", maxPartitions)
		}
		packed, err := packOffsets(offsets[id])
		if err != nil {
			return "", err
		}
		parts = append(parts, id.String()+":"+base64.RawURLEncoding.EncodeToString(packed))
	}
	return strings.Join(parts, ";"), nil
}

func packOffsets(offsets []int64) ([]byte, error) {
	var deltas []byte
	previous := int64(0)
	for partition, offset := range offsets {
		if offset < 0 {
			return nil, fmt.Errorf("partition %d has the negative offset %d", partition, offset)
		}
		deltas = binary.AppendVarint(deltas, offset-previous)
		previous = offset
	}

	var packed bytes.Buffer
	compressor, err := flate.NewWriter(&packed, flate.BestSpeed)
	if err != nil {
		return nil, err
	}
	if _, err := compressor.Write(deltas); err != nil {
		return nil, err
	}
	if err := compressor.Close(); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

func parseOffsets(text string) (Offsets, error) {
	parts := strings.Split(text, ";")
	if parts[0] != offsetsVersion {
		return nil, fmt.Errorf("%s has the version %.20q, which this release of Yarder does not know", offsetsKey, parts[0])
	}

	offsets := Offsets{}
	room := maxPartitions
	for _, part := range parts[1:] {
		idText, packedText, _ := strings.Cut(part, ":")
		id, err := base64.RawURLEncoding.DecodeString(idText)
		if err != nil || len(id) != len(topic.ID{}) {
			return nil, fmt.Errorf("%s is damaged: %.40q is not a topic's id", offsetsKey, idText)
		}
		next, err := unpackOffsets(packedText, room)
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: topic %s: %w", offsetsKey, idText, err)
		}
		offsets[topic.ID(id)] = next
		room -= len(next)
	}
	return offsets, nil
}

func unpackOffsets(text string, limit int) ([]int64, error) {
	packed := base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(text))
	deltas, err := io.ReadAll(io.LimitReader(flate.NewReader(packed), int64(limit+1)*binary.MaxVarintLen64))
	if err != nil {
		return nil, err
	}

	offsets := []int64{}
	offset := int64(0)
	for len(deltas) > 0 {
		if len(offsets) == limit {
			return nil, fmt.Errorf("there are more than %d partitions", maxPartitions)
		}
		delta, size := binary.Varint(deltas)
		offset += delta
		if size <= 0 || offset < 0 {
			return nil, fmt.Errorf("partition %d has no valid offset", len(offsets))
		}
		offsets = append(offsets, offset)
		deltas = deltas[size:]
	}
	return offsets, nil
}
