package migrate

// The cut-over
//
// Nothing is written to the source, so it cannot be made to refuse producers. A topic is cut over once the source looks finished:
//
//  1. Its high watermarks have stayed the same for quietTime, and the copy has reached them with no transaction open.
//  2. The bucket's journal has the whole copy. So a restore finds any later record of a producer at the offset that it was given.
//  3. The last checks pass (finish_checks.go), and the last offsets, settings, ACLs and schemas have been copied.
//
// The first two wait side by side. One commit then checks the ends again and opens the topic. A producer that was merely silent may
// still write to the source afterwards, which the coordinator watches for.

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	quietTime = 2 * time.Second
	// One attempt looks at the source every finishPoll, for attemptTime at most. The command repeats it until its own timeout.
	finishPoll  = 100 * time.Millisecond
	attemptTime = time.Second
	// journalTimeout bounds one wait for the bucket's journal.
	journalTimeout = 8 * time.Second
)

var errJournalTimeout = errors.New("the bucket's journal is behind the catalog")

// finish makes one attempt to cut the selected topics over.
func (s *Service) finish(ctx context.Context, request migration.Finish) (*migration.Finished, error) {
	pattern, err := request.Pattern()
	if err != nil {
		return nil, refusal{err}
	}
	runners, err := s.currentRunners(ctx)
	if err != nil {
		return nil, err
	}

	outcome := &migration.Finished{}
	for _, r := range runners {
		if err := r.finishTopics(ctx, pattern, request.Force, outcome); err != nil {
			return outcome, err
		}
	}
	switch {
	case slices.ContainsFunc(outcome.Waiting, func(w migration.Waiting) bool { return !w.Permanent }):
		// Waiting for the journal now would put off the next attempt, and keep those topics' producers waiting.
		return outcome, nil
	case len(outcome.Waiting) > 0:
	case len(outcome.Topics) == 0:
		return nil, refusef("--topics selects no topic that is being migrated; `yarder migrate status` lists them")
	default:
		for _, r := range runners {
			if err := s.addRule(ctx, r.stored.ID, request.Selection, finished); err != nil {
				return outcome, err
			}
		}
	}

	ctx, cancel := context.WithTimeoutCause(ctx, journalTimeout, errJournalTimeout)
	defer cancel()
	if err := errors.Join(s.Server.Reload(ctx), s.Catalog.AwaitJournal(ctx)); err != nil {
		return outcome, fmt.Errorf("the topics take writes, but %w", err)
	}
	return outcome, nil
}

// A candidate is a topic that is to be cut over.
type candidate struct {
	*catalog.MigratedTopic
	in     *sourceTopic
	copies []*catalog.ImportedPartition
	// ends are the source's high watermarks.
	ends []int64

	// obstacle is nil if the topic can be cut over.
	obstacle error
	// isBusy says that the obstacle is the source's producers, and is worth naming them for.
	isBusy bool
}

// finishTopics cuts over those of the source's selected topics that are ready, and adds all of them to outcome.
func (r *runner) finishTopics(ctx context.Context, pattern *regexp.Regexp, force bool, outcome *migration.Finished) error {
	began := time.Now()
	for {
		v, candidates, err := r.findCandidates(ctx, pattern, force)
		if err != nil {
			return err
		}
		if err := r.cutOver(ctx, candidates, force); err != nil {
			return err
		}

		waiting := slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return c.obstacle == nil })
		if len(waiting) > 0 && time.Since(began) < attemptTime {
			if err := deadline.Sleep(ctx, finishPoll); err != nil {
				return err
			}
			continue
		}

		r.nameProducers(ctx, waiting)
		for _, c := range waiting {
			_, isPermanent := errors.AsType[refusal](c.obstacle)
			outcome.Waiting = append(outcome.Waiting, migration.Waiting{Topic: c.Name, Reason: c.obstacle.Error(), Permanent: isPermanent})
		}
		for _, m := range v.copies {
			isWaiting := slices.ContainsFunc(waiting, func(c *candidate) bool { return c.MigratedTopic == m })
			if !m.Deleted && !isWaiting && pattern.MatchString(m.Name) {
				outcome.Topics = append(outcome.Topics, m.Name)
			}
		}
		return nil
	}
}

// findCandidates returns the selected topics that have not been cut over, each with its obstacle.
func (r *runner) findCandidates(ctx context.Context, pattern *regexp.Regexp, force bool) (v view, candidates []*candidate, err error) {
	v.copies, err = r.Catalog.MigratedTopics(ctx, r.stored.ID)
	if err != nil {
		return v, nil, err
	}
	var open []*candidate
	for _, m := range v.copies {
		if !m.Following || !pattern.MatchString(m.Name) {
			continue
		}
		c := &candidate{MigratedTopic: m}
		candidates = append(candidates, c)
		switch {
		case m.State == migration.Adopting:
			c.obstacle = errors.New("its tiered history has not been adopted yet; `yarder migrate status` says why")
		case force:
		case m.State == migration.Stopped:
			c.obstacle = refusef("%s", m.Problem)
		case r.err != nil:
			c.obstacle = refusal{r.err}
		default:
			open = append(open, c)
		}
	}
	if r.source == nil || force {
		return v, candidates, nil
	}

	v.source, _, err = r.source.topics(ctx, nil)
	if err != nil {
		block(open, fmt.Errorf("%w; if the source is gone for good, use --force", err))
		return v, candidates, nil
	}
	for _, name := range r.uncopied(v, started) {
		if pattern.MatchString(name) {
			uncopied := &catalog.MigratedTopic{Topic: topic.Topic{Name: name}}
			candidates = append(candidates, &candidate{MigratedTopic: uncopied, obstacle: errors.New("it has no copy here yet")})
		}
	}
	if err := r.checkQuiet(ctx, v, open); err != nil {
		return v, nil, err
	}
	return v, candidates, r.makeLastChecks(ctx, v, unblocked(open))
}

// block gives an obstacle to the candidates that have none. It does nothing if err is nil.
func block(candidates []*candidate, err error) {
	for _, c := range unblocked(candidates) {
		c.obstacle = err
	}
}

func unblocked(candidates []*candidate) []*candidate {
	return slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return c.obstacle != nil })
}

// cutOver opens the candidates that have no obstacle. One that has changed since it was checked gets that as its obstacle.
func (r *runner) cutOver(ctx context.Context, candidates []*candidate, force bool) error {
	ready := unblocked(candidates)
	if len(ready) == 0 {
		return nil
	}
	cuts := make([]*catalog.CutOver, len(ready))
	for i, c := range ready {
		cuts[i] = &catalog.CutOver{Topic: c.Number, Ends: c.ends}
	}
	if err := errors.Join(r.Catalog.CutOver(ctx, cuts), r.Server.Reload(ctx)); err != nil {
		return err
	}
	for i, c := range ready {
		c.obstacle = cuts[i].Err
		if c.obstacle == nil {
			r.quiet.forget(c.Number)
			r.log.Info("cut a topic over; it now takes producers' records", "topic", c.Name, "forced", force)
		}
	}
	return nil
}
