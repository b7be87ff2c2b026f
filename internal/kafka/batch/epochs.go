package batch

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// An Epoch is a leader's term in a partition, and the first offset that it gave.
type Epoch struct {
	Number int32
	Start  int64
}

// An EpochHistory is a partition's epochs, oldest first. It is never empty.
type EpochHistory []Epoch

// OneEpoch is the history of a partition whose leader epoch has never changed.
var OneEpoch = EpochHistory{{Number: LeaderEpoch, Start: 0}}

// Checkpoint returns the history in the format of Kafka's leader-epoch-checkpoint file.
func (h EpochHistory) Checkpoint() []byte {
	file := fmt.Appendf(nil, "0\n%d\n", len(h))
	for _, e := range h {
		file = fmt.Appendf(file, "%d %d\n", e.Number, e.Start)
	}
	return file
}

// Between returns the epochs that gave the offsets from base up to end. The first of them starts at base.
func (h EpochHistory) Between(base, end int64) EpochHistory {
	between := EpochHistory{{Number: h.At(base), Start: base}}
	for _, e := range h {
		gaveOffsets := h.At(e.Start) == e.Number
		if gaveOffsets && base < e.Start && e.Start < end {
			between = append(between, e)
		}
	}
	return between
}

// Stamp sets the leader epoch of consecutive batches, which have their offsets, to the one that gave those offsets.
// It does not write to a batch that has its epoch already, so such a batch may be shared.
func (h EpochHistory) Stamp(batches []byte) {
	for len(batches) > 0 {
		b := Batch(batches)
		epoch := uint32(h.At(b.BaseOffset()))
		if be.Uint32(b[leaderEpochAt:]) != epoch {
			be.PutUint32(b[leaderEpochAt:], epoch)
		}
		batches = batches[b.Size():]
	}
}

// ParseHistory reverses Checkpoint. The file has a version and a count, and then each epoch's number and first offset.
func ParseHistory(checkpoint []byte) (EpochHistory, error) {
	words := strings.Fields(string(checkpoint))
	count := len(words)/2 - 1
	if count < 1 || len(words)%2 != 0 || words[0] != "0" || words[1] != strconv.Itoa(count) {
		return nil, errors.New("it is not a list of leader epochs of version 0")
	}

	var history EpochHistory
	for entry := range slices.Chunk(words[2:], 2) {
		number, numberErr := strconv.ParseUint(entry[0], 10, 31)
		start, startErr := strconv.ParseUint(entry[1], 10, 63)
		epoch := Epoch{Number: int32(number), Start: int64(start)}
		if numberErr != nil || startErr != nil || !history.canAppend(epoch) {
			return nil, fmt.Errorf("its entry %d is malformed or out of order", len(history)+1)
		}
		history = append(history, epoch)
	}
	return history, nil
}

// canAppend reports whether an epoch may follow the newest one.
func (h EpochHistory) canAppend(next Epoch) bool {
	if len(h) == 0 {
		return true
	}
	newest := h[len(h)-1]
	return next.Number > newest.Number && next.Start >= newest.Start
}

// Current returns the newest epoch.
func (h EpochHistory) Current() int32 { return h[len(h)-1].Number }

// At returns the epoch that gave an offset, or -1 if that is older than the history.
func (h EpochHistory) At(offset int64) int32 {
	after := sort.Search(len(h), func(i int) bool { return h[i].Start > offset })
	if after == 0 {
		return -1
	}
	return h[after-1].Number
}

// EndOf returns the newest epoch that is no newer than the given one, and the offset
// after its last. As in Kafka, one older than the history ends where the history
// begins, and one newer than it gives -1 and -1. end is the partition's end offset.
func (h EpochHistory) EndOf(epoch int32, end int64) (int32, int64) {
	after := sort.Search(len(h), func(i int) bool { return h[i].Number > epoch })
	switch {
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
