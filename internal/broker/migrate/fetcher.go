package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	minFetchBytes = 16 << 10
	maxFetchBytes = 8 << 20
	fetchTimeout  = 30 * time.Second
	// fetchWait is how long the source may hold a fetch for which it has little.
	fetchWait = 200 * time.Millisecond
	// fetchByIDVersion is the first version of Fetch that names topics by their ids.
	fetchByIDVersion = 13
	// emptyFetchesForGap is how often the source must have sent nothing below its high watermark before that is believed.
	emptyFetchesForGap = 3
)

// A followed is a partition in one session.
type followed struct {
	draft
	sourcePartition
	key      partitionKey
	migrated *catalog.MigratedTopic
	// sourceID is the id that the topic has in the source now.
	sourceID topic.ID

	// Only the partition's fetcher uses these.
	next         int64
	emptyFetches int
	hasFailed    bool
}

// follow joins what the catalog and the source say of a partition. in is nil if the source does not show the topic.
func follow(m *catalog.MigratedTopic, copied *catalog.ImportedPartition, in *sourceTopic) (*followed, error) {
	key := partitionKey{topic: m.Name, index: copied.ID.Index()}
	switch {
	case in == nil:
		return nil, errTopicGone(m.Name)
	case in.wasMadeAnew(m.SourceID), len(in.partitions) < int(m.Partitions) && in.id == topic.ID{}:
		return nil, errMadeAnew
	case int(key.index) >= len(in.partitions) || in.partitions[key.index].leader < 0:
		return nil, fmt.Errorf("%s has no leader in the source", key)
	}
	return &followed{
		draft:           draft{id: copied.ID, topic: &m.Topic, logStartOffset: copied.LogStartOffset, position: copied.Position},
		sourcePartition: in.partitions[key.index],
		key:             key,
		migrated:        m,
		sourceID:        in.id,
		next:            copied.HighWatermark,
	}, nil
}

var errMadeAnew = divergedf("the source has deleted the topic, and made another under its name")

func errTopicGone(name string) error {
	return fmt.Errorf("the source no longer shows %s; it has been deleted, or the migration may not describe it", name)
}

// A fetcher copies the partitions that one of the source's brokers leads.
type fetcher struct {
	*copier
	imports    *importer
	leader     int32
	partitions []*followed
	maxBytes   int32
	// report is told of each partition that fails.
	report func(error)
}

func (f *fetcher) run(ctx context.Context) error {
	if err := f.prepare(ctx); err != nil {
		return err
	}
	for {
		f.partitions = slices.DeleteFunc(f.partitions, func(p *followed) bool { return p.hasFailed })
		if len(f.partitions) == 0 {
			return nil
		}
		if err := f.fetch(ctx); err != nil {
			// The broker may come back with less than it had.
			for _, p := range f.partitions {
				if ctx.Err() == nil {
					f.verified.Delete(p.id)
				}
			}
			return fmt.Errorf("fetch from the source's broker %d: %w", f.leader, err)
		}
	}
}

func (f *fetcher) fail(ctx context.Context, p *followed, err error) {
	p.hasFailed = true
	f.verified.Delete(p.id)
	f.report(f.stopIfDiverged(ctx, p.migrated, fmt.Errorf("%s: %w", p.key, err)))
}

// prepare verifies the partitions whose leaders may have changed, and skips what the source has deleted before it was copied.
func (f *fetcher) prepare(ctx context.Context) error {
	var unverified []*followed
	for _, p := range f.partitions {
		if epoch, _ := f.verified.Load(p.id); epoch != p.leaderEpoch {
			unverified = append(unverified, p)
		}
	}

	var behind []*followed
	findings := f.source.verify(ctx, unverified)
	for i, p := range unverified {
		switch found := findings[i]; {
		case found.err != nil:
			f.fail(ctx, p, found.err)
		case found.logStartOffset > p.next:
			p.logStartOffset = found.logStartOffset
			behind = append(behind, p)
		default:
			f.verified.Store(p.id, p.leaderEpoch)
		}
	}
	return f.skipDeleted(ctx, behind)
}

// skipDeleted makes partitions begin at their logStartOffset. The source has deleted all that they hold, so they lose it too.
func (f *fetcher) skipDeleted(ctx context.Context, behind []*followed) error {
	if len(behind) == 0 {
		return nil
	}
	var deletions []*catalog.Deletion
	var imports []*catalog.Import
	for _, p := range behind {
		after := catalog.ImportPosition{End: p.logStartOffset, LeaderEpoch: p.position.LeaderEpoch, CaughtUpAt: f.Catalog.Now().UnixMilli()}
		deletions = append(deletions, &catalog.Deletion{Partition: p.id, Offset: p.next})
		imports = append(imports, &catalog.Import{Partition: p.id, From: p.next, Start: p.logStartOffset, After: after})
		if p.next > 0 {
			f.warn(ctx, p.migrated, fmt.Sprintf("the source deleted offsets %d to %d of partition %d before they were copied",
				p.next, p.logStartOffset-1, p.key.index))
		}
	}
	f.Catalog.DeleteRecords(ctx, deletions)
	if err := f.Catalog.Import(ctx, nil, imports); err != nil {
		return err
	}
	for i, p := range behind {
		if !imports[i].Applied {
			return errors.Join(errOvertaken, deletions[i].Err)
		}
		p.position = imports[i].After
		p.next = p.position.End
	}
	return nil
}

func (f *fetcher) fetch(ctx context.Context) error {
	request := newFetch(f.partitions, f.maxBytes, func(p *followed) (int64, int32) { return p.next, f.maxBytes })
	request.MinBytes = f.maxBytes / 4
	request.MaxWaitMillis = int32(fetchWait.Milliseconds())
	asked := f.Catalog.Now().UnixMilli()
	response, answers, err := f.source.fetch(ctx, f.leader, request, f.partitions)
	if err != nil {
		return err
	}
	if response.Version < fetchByIDVersion {
		if err := f.checkTopicIDs(ctx, answers); err != nil {
			return err
		}
	}

	// The source fills a response in the request's order. Those that got records go last, so that all have their turn.
	var size int
	var waiting, served []*followed
	for _, p := range f.partitions {
		answer := answers[p]
		if answer == nil {
			waiting = append(waiting, p)
			continue
		}
		before := p.next
		if err := f.take(ctx, p, answer, asked); err != nil {
			f.fail(ctx, p, err)
		}
		size += len(answer.RecordBatches)
		if p.next == before {
			waiting = append(waiting, p)
		} else {
			served = append(served, p)
		}
	}
	f.partitions = slices.Concat(waiting, served)
	if size == 0 && response.ThrottleMillis == 0 {
		f.skipCompactedEnds(ctx, answers)
	}
	return f.pace(ctx, size)
}

// checkTopicIDs makes sure that records which were asked for by name have not come from a new topic of that name.
func (f *fetcher) checkTopicIDs(ctx context.Context, answers fetchAnswers) error {
	ids := map[string]topic.ID{}
	var names []string
	for p, answer := range answers {
		if _, isListed := ids[p.key.topic]; !isListed && len(answer.RecordBatches) > 0 {
			ids[p.key.topic] = p.sourceID
			names = append(names, p.key.topic)
		}
	}
	if len(names) == 0 {
		return nil
	}
	described, _, err := f.source.topics(ctx, names)
	if err != nil {
		return err
	}
	for name, id := range ids {
		if described[name] == nil || described[name].id != id {
			return errTopicGone(name)
		}
	}
	return nil
}

// take adds a partition's batches to its draft. asked is when the request was sent.
func (f *fetcher) take(ctx context.Context, p *followed, answer *kmsg.FetchResponseTopicPartition, asked int64) error {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return err
	}
	batches, splitErr := batch.Split(answer.RecordBatches)
	if errors.Is(splitErr, batch.ErrOldFormat) {
		splitErr = divergence{splitErr}
	}
	// The source may begin with a batch from before the offset.
	batches = slices.DeleteFunc(batches, func(b batch.Batch) bool { return b.EndOffset() <= p.next })

	mayLackTombstones := false
	err := f.imports.edit(&p.draft, int64(len(answer.RecordBatches)), func() error {
		mayLackTombstones = p.mayHaveMissedTombstones(batches, asked)
		for _, b := range batches {
			if err := p.add(b); err != nil {
				return err
			}
			p.next = b.EndOffset()
			p.emptyFetches = 0
		}
		if p.position.CaughtUpAt == 0 || p.next >= answer.HighWatermark {
			p.position.CaughtUpAt = asked
		}
		return splitErr
	})
	if mayLackTombstones {
		f.warn(ctx, p.migrated, "the copy fell behind by more than delete.retention.ms, so it may have keys that the source has deleted; "+
			"raise that setting in the source, abort the topic, and start it again")
	}
	return err
}

// mayHaveMissedTombstones reports whether the source may have removed a tombstone from batches after an earlier record of its key
// was copied. Kafka keeps a tombstone for delete.retention.ms, and a consumer that takes longer to reach it has the same risk.
func (p *followed) mayHaveMissedTombstones(batches []batch.Batch, now int64) bool {
	settings := p.migrated.SourceSettings
	isLate := p.position.CaughtUpAt > 0 && now-p.position.CaughtUpAt > settings.Number(topic.DeleteRetentionMs, nil)
	if !settings.Compacted() || !isLate || p.next == p.logStartOffset || len(batches) == 0 {
		return false
	}
	var records int64
	for _, b := range batches {
		records += b.Count()
	}
	return records < batches[len(batches)-1].EndOffset()-p.next
}

// skipCompactedEnds follows a response with no records at all. A partition that is still below its high watermark then has no
// batch left up to there, which older versions of Kafka allow. A read of tiered records that times out looks the same.
func (f *fetcher) skipCompactedEnds(ctx context.Context, answers fetchAnswers) {
	for p, answer := range answers {
		if p.hasFailed || p.next >= answer.HighWatermark || !p.migrated.SourceSettings.Compacted() {
			continue
		}
		p.emptyFetches++
		if p.emptyFetches < emptyFetchesForGap || !f.hasNoBatchLeft(ctx, p, answer.HighWatermark) {
			continue
		}
		if err := f.imports.edit(&p.draft, 0, func() error { return p.skipTo(answer.HighWatermark) }); err != nil {
			f.fail(ctx, p, err)
		}
		p.next = answer.HighWatermark
		p.emptyFetches = 0
	}
}

// hasNoBatchLeft asks for one partition alone, and for long enough that a slow read of records would have ended.
func (f *fetcher) hasNoBatchLeft(ctx context.Context, p *followed, end int64) bool {
	alone := []*followed{p}
	request := newFetch(alone, f.maxBytes, func(p *followed) (int64, int32) { return p.next, f.maxBytes })
	request.MinBytes = 1
	request.MaxWaitMillis = int32(sourceTimeout.Milliseconds() / 2)
	response, answers, err := f.source.fetch(ctx, f.leader, request, alone)
	if err != nil || answers[p] == nil || response.ThrottleMillis > 0 {
		return false
	}
	return answers[p].ErrorCode == 0 && answers[p].HighWatermark == end && len(answers[p].RecordBatches) == 0
}

// pace waits until the migration's rate allows for bytes that have been fetched.
func (f *fetcher) pace(ctx context.Context, bytes int) error {
	if f.settings.BytesPerSecond == 0 {
		return ctx.Err()
	}
	// One batch may be larger than the limiter's burst.
	var delay time.Duration
	for now := time.Now(); bytes > 0; bytes -= minFetchBytes {
		delay = f.limiter.ReserveN(now, min(bytes, minFetchBytes)).DelayFrom(now)
	}
	return deadline.Sleep(ctx, delay)
}
