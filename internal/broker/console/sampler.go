package console

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// maxSampledOffsets bounds the rows that a sample of all groups reads from the catalog.
	maxSampledOffsets = 2000
	// month is the one that stores bill by.
	month = 730 * time.Hour
)

// A sampler fills the history. Rates cost it no query. Lag costs one of at most maxSampledOffsets rows, and only while
// records arrive, lag changes or somebody is watching a group. If all groups together have more offsets than that,
// it reads instead the offsets of the groups that are being watched, however many they have.
type sampler struct {
	*Console
	last     time.Time
	requests int64
	dollars  float64
	// lagChanged says that the last sample of lag differed from the one before.
	lagChanged bool
	// tooManyAt is when all groups were last found to have too many offsets.
	tooManyAt time.Time
}

func (c *Console) sampleUntilDone(ctx context.Context) {
	s := &sampler{Console: c, last: time.Now()}
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// The pages report a catalog that fails. Here that only leaves a gap in a plot.
		if err := panics.Catch(func() error { return s.sample(ctx) }); err != nil {
			c.log.Debug("cannot sample the groups' lag for the console", "cause", err)
		}
	}
}

func (s *sampler) sample(ctx context.Context) error {
	now := time.Now()
	elapsed := now.Sub(s.last)
	s.last = now

	s.sampleRequests(now, elapsed)
	hasAppends := s.history.addRates(now, elapsed)
	watched := s.history.watchedGroups()

	b := s.broker.Load()
	isIdle := !hasAppends && !s.lagChanged && len(watched) == 0
	if b == nil || isIdle {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	progress, err := s.readProgress(ctx, b, watched)
	if err != nil {
		return err
	}
	s.lagChanged = s.history.addLags(now, lagsByTopic(progress))
	return nil
}

func (s *sampler) sampleRequests(now time.Time, elapsed time.Duration) {
	var requests int64
	var dollars float64
	for _, charge := range s.Store.Bill.Charges() {
		requests += charge.Requests
		dollars += charge.Dollars
	}
	s.history.addRequests(now, float64(requests-s.requests)/elapsed.Seconds(), (dollars-s.dollars)*month.Seconds()/elapsed.Seconds())
	s.requests = requests
	s.dollars = dollars
}

// readProgress returns the progress of all groups if there are few enough, and otherwise that of the watched ones.
func (s *sampler) readProgress(ctx context.Context, b *Broker, watched []string) ([]catalog.GroupProgress, error) {
	if time.Since(s.tooManyAt) > historyLength {
		progress, err := b.progress(ctx, catalog.GroupProgressQuery{Limit: maxSampledOffsets})
		if err != nil || len(progress) < maxSampledOffsets {
			return progress, err
		}
		s.tooManyAt = time.Now()
	}
	if len(watched) == 0 {
		return nil, nil
	}
	return b.progress(ctx, catalog.GroupProgressQuery{Groups: watched})
}
