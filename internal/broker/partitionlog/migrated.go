package partitionlog

import "github.com/yarder-project/yarder/internal/kafka/topic"

// SetTopics tells the logs of all topics, before any of them is served. They keep those that have been migrated from another cluster.
func (l *Logs) SetTopics(topics []*topic.Topic) {
	migrated := map[int64]*topic.Topic{}
	for _, t := range topics {
		if t.EpochBase > 0 {
			migrated[t.Number] = t
		}
	}
	l.migrated.Store(&migrated)
}

// migratedTopic returns a partition's topic, or nil unless that has been migrated.
func (l *Logs) migratedTopic(id topic.Partition) *topic.Topic {
	migrated := l.migrated.Load()
	if migrated == nil {
		return nil
	}
	return (*migrated)[id.Topic()]
}

// isAheadOfCopy reports whether a read asks for an offset that may only not have been copied from the source yet.
// Such a consumer waits. If it were told that its offset is out of range, it would skip or repeat records.
func (l *Logs) isAheadOfCopy(r *Read) bool {
	t := l.migratedTopic(r.Partition)
	return t != nil && t.Following && r.Offset > r.State.HighWatermark
}
