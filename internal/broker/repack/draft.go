package repack

import (
	"os"
	"sort"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
)

// A draft is a pack in a scratch file.
type draft struct {
	class class
	file  *os.File
	// writing is held for a write to file. Writers of one file wait for each other anyway, and in the kernel they would spin.
	writing sync.Mutex

	size int64
	runs []draftRun
	// crc is that of the whole file, if it is known without reading the file again.
	crc *uint32
}

// A draftRun is a run of a draft, and the change that it is part of.
type draftRun struct {
	pack.Run
	change *change
}

// A change is a range and the runs that are to replace it.
type change struct {
	*catalog.Range
	compacted bool
	// added and err are set once the drafts have been uploaded.
	added []catalog.Extent
	err   error
}

// describeRun returns the index's entry for the offsets from base up to end of a range, without their place in the pack.
func (p *Packer) describeRun(r *catalog.Range, base, end int64) pack.Run {
	return describeRun(r, r.SourceEpochs.Before(p.ownEpochs(r), r.Topic.EpochBase), base, end)
}

func describeRun(r *catalog.Range, history batch.EpochHistory, base, end int64) pack.Run {
	run := pack.Run{
		Topic:          r.Topic.Name,
		TopicID:        r.Topic.ID.String(),
		Partition:      r.Partition().Index(),
		Base:           base,
		End:            end,
		LogStartOffset: r.LogStartOffset,
	}
	if base < r.CompactedEnd {
		run.CompactedEnd = min(r.CompactedEnd, end)
	}
	if r.OpenFrom != nil && *r.OpenFrom < end {
		run.LastStableOffset = r.OpenFrom
	}
	for _, epoch := range history.Between(base, end) {
		run.Epochs = append(run.Epochs, pack.Epoch(epoch))
	}
	for _, abort := range r.Aborts {
		if abort.First < end && abort.Last >= base {
			run.Aborts = append(run.Aborts, pack.Abort(abort))
		}
	}
	return run
}

func (p *Packer) ownEpochs(r *catalog.Range) batch.EpochHistory {
	return p.Epochs.Own(r.Partition(), r.Topic.EpochBase)
}

// extentIn returns the extent that refers to the run, once its pack is the given object.
func (r draftRun) extentIn(object catalog.Object) catalog.Extent {
	old := r.change.Extents
	holdsLastOffset := sort.Search(len(old), func(i int) bool { return old[i].End >= r.End })
	return catalog.Extent{
		Partition:    r.change.Partition(),
		Base:         r.Base,
		End:          r.End,
		Object:       object.ID,
		Kind:         catalog.Pack,
		State:        catalog.Stored,
		Key:          object.Key,
		Position:     r.Position,
		Size:         r.Size,
		MaxTimestamp: r.MaxTimestamp,
		WrittenAt:    old[holdsLastOffset].WrittenAt,
	}
}
