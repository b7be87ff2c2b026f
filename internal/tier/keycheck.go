package tier

import (
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// keyCheckTimeout bounds what the check adds to a copy.
const keyCheckTimeout = 10 * time.Second

// A partitionID tells a partition apart from that of an earlier topic with the same name.
type partitionID struct {
	topicID string
	index   int32
}

// checkActiveKey guards against a broker that has a different key under the active key pair's id than the brokers that tiered
// before it. Kafka would drop its local segment after the copy, and no other broker could read that copy. So a partition's
// copies fail for as long as this broker's key opens none of the earlier segments that are sampled under that id.
//
// The neighbouring partitions are sampled too, since other brokers usually lead them, and so may have used a new id first.
// A store that does not answer proves nothing, and stops no copy.
func (c *call) checkActiveKey(ctx context.Context) error {
	active := c.settings.Format.Keys.Active
	id := partitionID{topicID: c.Segment.TopicID, index: c.Segment.Partition}
	_, checked := c.keyChecked.Load(id)
	if active == "" || checked {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, min(keyCheckTimeout, c.settings.CopyTimeout/4))
	defer cancel()

	var trial segment.KeyTrial
	for _, index := range []int32{id.index, id.index + 1, id.index - 1} {
		if index < 0 || len(trial.Opened) > 0 {
			continue
		}
		sibling := c.Segment
		sibling.Partition = index
		err := c.reader.SampleActiveKey(ctx, sibling.Name(c.settings.KeyPrefix), &trial)
		if err == nil {
			continue
		}

		c.log.Debug("cannot try the key pair on earlier segments", "cause", err)
		if store.ClassOf(err) == store.Denied {
			// The permission to list is optional, so the check is not tried again.
			c.keyChecked.Store(id, true)
		}
		if len(trial.Unopened) == 0 {
			return nil
		}
		break
	}

	if len(trial.Unopened) > 0 && len(trial.Opened) == 0 {
		return fmt.Errorf("the key pair %q does not open %s, which is under the same id, "+
			"so some broker has had another key by that name; "+
			"correct this broker's key files, or give all brokers a pair with a new id", active, trial.Unopened[0])
	}
	if len(trial.Unopened) > 0 {
		c.log.Warn("some segments under the active key pair's id have another key, and cannot be read; see 'yarder rewrap'",
			"pair", active, "example", trial.Unopened[0])
	}
	c.keyChecked.Store(id, true)
	return nil
}
