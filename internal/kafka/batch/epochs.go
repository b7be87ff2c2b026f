package batch

import (
	"errors"
	"fmt"
	"sort"
	"strconv"
	"strings"
)

// An Epoch is a leader's term in a partition, and the first offset that it gave.
type Epoch struct {
	Number int32
	Start  int64
}

// A EpochHistory is a partition's epochs, oldest first. It is never empty.
type EpochHistory []Epoch

// OneEpoch is the history of a partition that never changes hands.
var OneEpoch = EpochHistory{{LeaderEpoch, 0}}

// Checkpoint returns the history as a leader epoch file.
func (h EpochHistory) Checkpoint() []byte {
	file := fmt.Appendf(nil, "0\n%d\n", len(h))
	for _, e := range h {
		file = fmt.Appendf(file, "%d %d\n", e.Number, e.Start)
	}
	return file
}

// Between returns the epochs that gave the offsets from base up to end. The first of them starts at base.
func (h EpochHistory) Between(base, end int64) EpochHistory {
	between := EpochHistory{{h.At(base), base}}
	for _, e := range h {
		gaveOffsets := h.At(e.Start) == e.Number
		if gaveOffsets && base < e.Start && e.Start < end {
			between = append(between, e)
		}
	}
	return between
}

// Stamp gives each batch of a run, which has its offsets, the epoch that gave them.
// It does not write to a batch that has its epoch already, so such a batch may be shared.
func (h EpochHistory) Stamp(run []byte) {
	for len(run) > 0 {
		b := Batch(run)
		if epoch := uint32(h.At(b.BaseOffset())); be.Uint32(b[leaderEpochAt:]) != epoch {
			be.PutUint32(b[leaderEpochAt:], epoch)
		}
		run = run[b.Size():]
	}
}

// ParseHistory reads a leader epoch file.
func ParseHistory(checkpoint []byte) (h EpochHistory, err error) {
	words := strings.Fields(string(checkpoint))
	if len(words) < 4 || len(words)%2 != 0 || words[0] != "0" || words[1] != strconv.Itoa(len(words)/2-1) {
		return nil, errors.New("it is not a list of leader epochs of version 0")
	}
	for words = words[2:]; len(words) > 0; words = words[2:] {
		number, numberErr := strconv.ParseUint(words[0], 10, 31)
		start, startErr := strconv.ParseUint(words[1], 10, 63)
		e := Epoch{int32(number), int64(start)}
		if numberErr != nil || startErr != nil || len(h) > 0 && (e.Number <= h.Current() || e.Start < h[len(h)-1].Start) {
			return nil, fmt.Errorf("its entry %d is malformed or out of order", len(h)+1)
		}
		h = append(h, e)
	}
	return h, nil
}

// Current returns the newest epoch.
func (h EpochHistory) Current() int32 { return h[len(h)-1].Number }

// At returns the epoch that gave an offset, or -1 if that is older than the history.
func (h EpochHistory) At(offset int64) int32 {
	if after := sort.Search(len(h), func(i int) bool { return h[i].Start > offset }); after > 0 {
		return h[after-1].Number
	}
	return -1
}

// EndOf returns the newest epoch that is no newer than the given one, and the offset
// after its last. As in Kafka, one older than the history ends where the history
// begins, and one newer than it gives -1 and -1. end is the partition's.
func (h EpochHistory) EndOf(epoch int32, end int64) (int32, int64) {
	switch after := sort.Search(len(h), func(i int) bool { return h[i].Number > epoch }); {
	case epoch < 0, epoch > h.Current():
		return -1, -1
	case after == len(h):
		return epoch, end
	case after == 0:
		return epoch, h[0].Start
	default:
		return h[after-1].Number, h[after].Start
	}
}
