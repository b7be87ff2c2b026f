package segment

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// A Description is what a manifest says of its segment. It takes no key to read.
type Description struct {
	Topic, TopicID, ID string
	Partition          int32
	Start, End         int64 // End is the offset after its last
	MaxTimestamp       int64
	Copied             int64              // when, in Unix milliseconds
	Epochs             batch.EpochHistory // those of its own offsets
	Size               int64              // of the log, as Kafka had it
	KeyPair            string             // "" unless it is encrypted
	HasAborts          bool
	Checksummed        bool
}

// Describe checks a manifest as far as that can be done without its data key.
func Describe(data []byte) (*Description, error) {
	m, err := parseManifest(data)
	if err != nil {
		return nil, err
	}
	meta := m.Metadata
	where := meta.Segment.Where
	d := &Description{
		Topic:        where.Named.Topic,
		TopicID:      where.TopicID,
		ID:           meta.Segment.ID,
		Partition:    where.Named.Partition,
		Start:        meta.StartOffset,
		End:          meta.EndOffset + 1,
		MaxTimestamp: meta.MaxTimestampMs,
		Copied:       meta.EventTimestampMs,
		Size:         m.Chunks.FileSize,
		HasAborts:    m.Indexes[TransactionIndex.String()] != nil,
		Checksummed:  meta.Checksums != nil || m.Encryption != nil,
	}
	if m.Encryption != nil {
		d.KeyPair, _, _ = strings.Cut(m.Encryption.DataKey, ":")
	}
	for number, start := range meta.LeaderEpochs {
		d.Epochs = append(d.Epochs, batch.Epoch{Number: number, Start: start})
	}
	slices.SortFunc(d.Epochs, func(a, b batch.Epoch) int { return cmp.Compare(a.Number, b.Number) })
	if d.Start < 0 || d.End <= d.Start || len(d.Epochs) == 0 {
		return nil, damaged("offsets %d to %d under %d leader epochs are impossible", d.Start, meta.EndOffset, len(d.Epochs))
	}
	return d, nil
}

// Rewrap returns a manifest whose data key is under the active pair. No other byte changes.
func (r KeyRing) Rewrap(data []byte) ([]byte, error) {
	spelling, wrapped, ok := findDataKey(data)
	if !ok {
		return nil, errors.New("it does not hold exactly one data key")
	}
	key, err := r.unwrap(wrapped)
	if err != nil {
		return nil, err
	}
	wrapped, err = r.wrap(key)
	if err != nil {
		return nil, err
	}
	if again, err := r.unwrap(wrapped); err != nil || !bytes.Equal(again, key) {
		return nil, fmt.Errorf("the key pair %q does not open what it has wrapped", r.Active)
	}
	return bytes.Replace(data, spelling, must(json.Marshal(wrapped)), 1), nil
}

// findDataKey returns a manifest's wrapped data key, and its spelling in the JSON, if that occurs only once.
func findDataKey(manifest []byte) (spelling []byte, wrapped string, ok bool) {
	var raw struct {
		Encryption struct{ DataKey json.RawMessage }
	}
	if json.Unmarshal(manifest, &raw) != nil {
		return nil, "", false
	}
	spelling = raw.Encryption.DataKey
	if json.Unmarshal(spelling, &wrapped) != nil {
		return nil, "", false
	}
	return spelling, wrapped, bytes.Count(manifest, spelling) == 1
}
