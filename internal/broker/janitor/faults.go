package janitor

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
)

// currentFaults returns the faults whose extents the catalog still has. The object of any other
// may simply have been deleted, after retention or another janitor was done with it.
func (j *Janitor) currentFaults(ctx context.Context, faults []repack.Fault) (current []repack.Fault, err error) {
	if len(faults) == 0 {
		return nil, nil
	}
	extents := make([]catalog.Extent, len(faults))
	for i, f := range faults {
		extents[i] = f.Extent
	}
	inUse, err := j.Catalog.InUse(ctx, extents)
	if err != nil {
		return nil, err
	}
	for i, f := range faults {
		if inUse[i] {
			current = append(current, f)
		}
	}
	return current, nil
}

// reportFault reports damage as such. Any other fault is a failure of the job.
func (j *Janitor) reportFault(f repack.Fault, failed *itemFailures) {
	if f.IsDamage() {
		j.Damaged(f.Err())
	} else {
		failed.add(f.Err())
	}
}

// joinAdjacent makes one fault of consecutive offsets in one file, so that a lost file is reported once for each partition.
func joinAdjacent(faults []repack.Fault) []repack.Fault {
	var joined []repack.Fault
	for _, f := range faults {
		if len(joined) > 0 {
			last := &joined[len(joined)-1]
			if last.Partition == f.Partition && last.Object == f.Object && last.End == f.Base {
				last.End = f.End
				continue
			}
		}
		joined = append(joined, f)
	}
	return joined
}
