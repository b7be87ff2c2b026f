package console

import (
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxWatermarks bounds the partitions that an appendCounter remembers.
const maxWatermarks = 500_000

// An appendCounter counts the offsets that each topic gains, on any broker. It learns of them from the commits and the
// change feed that the broker has anyway, so its work follows the appends, and it never asks the catalog.
type appendCounter struct {
	mu sync.Mutex // guards the fields below
	// watermarks has the highest watermark seen of each partition. The first that is seen only sets the base.
	watermarks map[topic.Partition]int64
	// gained is by topics' numbers.
	gained map[int64]int64
}

func (a *appendCounter) note(partitions []catalog.Partition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.watermarks == nil || len(a.watermarks) >= maxWatermarks {
		a.watermarks = map[topic.Partition]int64{}
	}
	if a.gained == nil {
		a.gained = map[int64]int64{}
	}

	for _, p := range partitions {
		last, known := a.watermarks[p.ID]
		a.watermarks[p.ID] = max(last, p.HighWatermark)
		if known && p.HighWatermark > last && len(a.gained) < maxWatermarks {
			a.gained[p.ID.Topic()] += p.HighWatermark - last
		}
	}
}

// take returns what each topic has gained since the last call.
func (a *appendCounter) take() map[int64]int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	gained := a.gained
	a.gained = nil
	return gained
}
