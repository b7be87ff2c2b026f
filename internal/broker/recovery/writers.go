package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/wal"
)

// A laterFrame is one that the catalog lacks, with what is known of its fate.
type laterFrame struct {
	wal.StoredFrame
	file *laterFile
	// hasFailed says that its writer acknowledged none of its batches. Its commit may still have taken effect.
	hasFailed bool
	// time is when it was written, but never before an earlier frame of its writer.
	time int64
}

func (f *laterFrame) number() int64 { return f.Description.ID.Number }

func (f *laterFrame) isDamaged() bool {
	return slices.ContainsFunc(f.Batches, func(b wal.StoredBatch) bool { return b.Damage != nil })
}

// orderFrames returns one copy of each frame that comes after its writer's last in the catalog, in the order of their writing.
// It also returns the files that later frames say were committed, and that are not there.
func orderFrames(files []*laterFile, lastFrames map[int64]int64) (frames []*laterFrame, lost []journal.Problem) {
	byWriter := map[int64]map[int64]*laterFrame{}
	for _, file := range files {
		for _, stored := range file.frames {
			if stored.Description == nil || stored.Description.ID.Number <= lastFrames[stored.Description.ID.Writer] {
				continue
			}
			id := stored.Description.ID
			if byWriter[id.Writer] == nil {
				byWriter[id.Writer] = map[int64]*laterFrame{}
			}
			// A hedged PUT leaves a twin.
			if twin := byWriter[id.Writer][id.Number]; twin == nil || twin.isDamaged() {
				byWriter[id.Writer][id.Number] = &laterFrame{StoredFrame: stored, file: file}
			}
		}
	}

	for _, writer := range slices.Sorted(maps.Keys(byWriter)) {
		own := slices.SortedFunc(maps.Values(byWriter[writer]), func(a, b *laterFrame) int { return cmp.Compare(a.number(), b.number()) })
		outcomes := outcomesIn(own)
		var latest int64
		for _, f := range own {
			latest = max(latest, f.Description.WrittenAt)
			f.time = latest
			outcome, isKnown := outcomes.of(f.number())
			f.hasFailed = isKnown && outcome.Key == ""
		}
		frames = append(frames, own...)
		lost = append(lost, findLostFrames(own, outcomes, lastFrames[writer])...)
	}

	slices.SortStableFunc(frames, func(a, b *laterFrame) int { return cmp.Compare(a.time, b.time) })
	return frames, lost
}

// writerOutcomes are in order, and do not overlap.
type writerOutcomes []wal.Outcome

// outcomesIn collects what one writer's frames say of its earlier ones.
func outcomesIn(frames []*laterFrame) (all writerOutcomes) {
	var told int64
	for _, f := range frames {
		for _, o := range f.Description.Outcomes {
			if o.Last > told {
				o.First = max(o.First, told+1)
				told = o.Last
				all = append(all, o)
			}
		}
	}
	return all
}

// from returns the outcomes from the first that reaches a number.
func (all writerOutcomes) from(number int64) writerOutcomes {
	i, _ := slices.BinarySearchFunc(all, number, func(o wal.Outcome, number int64) int { return cmp.Compare(o.Last, number) })
	return all[i:]
}

func (all writerOutcomes) of(number int64) (o wal.Outcome, isKnown bool) {
	rest := all.from(number)
	if len(rest) == 0 || rest[0].First > number {
		return wal.Outcome{}, false
	}
	return rest[0], true
}

// findLostFrames looks at the numbers that one writer's frames skip. A frame past the last known outcome
// is not lost: its PUT was under way, and no later frame can have been acknowledged without it.
func findLostFrames(frames []*laterFrame, outcomes writerOutcomes, lastCommitted int64) (lost []journal.Problem) {
	next := lastCommitted + 1
	for _, f := range frames {
		for _, o := range outcomes.from(next) {
			if next >= f.number() {
				break
			}
			if next < o.First {
				// The frames that named these files are lost too.
				count := min(o.First, f.number()) - next
				cause := fmt.Sprintf("%d frames that were written before %s are missing", count, f.file.key)
				lost = append(lost, journal.Problem{Key: wal.Prefix, Cause: cause, Missing: true})
			}
			if o.Key != "" && o.First < f.number() {
				lost = append(lost, journal.Problem{Key: o.Key, Cause: "a later WAL file says that it was committed", Missing: true})
			}
			next = o.Last + 1
		}
		next = f.number() + 1
	}
	return lost
}
