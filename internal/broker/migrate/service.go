package migrate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/adopt"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// changePoll is how often a broker looks whether its server has learnt of a change. That costs no query.
const changePoll = 200 * time.Millisecond

// Server is what a Service needs of *protocol.Server, which documents the methods.
type Server interface {
	Reload(ctx context.Context) error
	CacheChanges() int64
	TopicDefaults() topic.Settings
}

// Cluster is what a Service needs of *cluster.Member, which documents the methods.
type Cluster interface {
	Coordinates(name string) (held bool, term int64)
	Leads(id topic.Partition) bool
}

// Options configure a Service.
type Options struct {
	Catalog *catalog.Catalog
	Cluster Cluster
	Server  Server
	Packer  *repack.Packer
	History *adopt.History
	Log     *slog.Logger

	// These are the broker's settings, which a dry run compares the source with.
	MaxPartitions, MaxRequestBytes int64
	EnforcesACLs                   bool
}

// A Service does one broker's part of all migrations. It is safe for concurrent use.
type Service struct {
	Options
	// ctx is that of the runners. It ends when Run does.
	ctx  context.Context
	stop context.CancelFunc

	// refreshMu is held while runners is replaced.
	refreshMu sync.Mutex
	runners   atomic.Pointer[[]*runner]
	quiet     quietTopics
}

// New returns a Service. The caller must call Run.
func New(ctx context.Context, opts Options) *Service {
	s := &Service{Options: opts}
	s.ctx, s.stop = context.WithCancel(ctx)
	s.runners.Store(new([]*runner))
	return s
}

// Run keeps a runner going for each source until ctx ends, and then waits for them to stop.
func (s *Service) Run(ctx context.Context) {
	var seen int64 = -1
	for ctx.Err() == nil {
		// A refresh fails while the catalog is down, which is logged elsewhere. It is tried again until it succeeds.
		if changes := s.Server.CacheChanges(); changes != seen && s.refresh(ctx) == nil {
			seen = changes
		}
		_ = deadline.Sleep(ctx, changePoll)
	}

	s.stop()
	s.refreshMu.Lock()
	defer s.refreshMu.Unlock()
	for _, r := range *s.runners.Load() {
		r.close()
	}
}

// refresh starts and stops runners, so that each source in the catalog has one with its current settings.
func (s *Service) refresh(ctx context.Context) error {
	s.refreshMu.Lock()
	defer s.refreshMu.Unlock()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	sources, err := s.Catalog.Sources(ctx)
	if err != nil {
		return err
	}

	outdated := map[string]*runner{}
	for _, r := range *s.runners.Load() {
		outdated[r.stored.ID] = r
	}
	var runners []*runner
	for _, stored := range sources {
		r := outdated[stored.ID]
		if r != nil && bytes.Equal(r.stored.Settings, stored.Settings) && bytes.Equal(r.stored.Secrets, stored.Secrets) {
			delete(outdated, stored.ID)
		} else {
			r = s.startRunner(stored)
		}
		runners = append(runners, r)
	}
	s.runners.Store(&runners)
	for r := range maps.Values(outdated) {
		r.close()
	}
	return nil
}

// currentRunners returns the runners once they reflect every command that has returned.
func (s *Service) currentRunners(ctx context.Context) ([]*runner, error) {
	err := s.refresh(ctx)
	return *s.runners.Load(), err
}

// A runner is this broker's work for one source, for as long as the source's settings stay the same.
type runner struct {
	*Service
	stored   catalog.Source
	settings settings
	secrets  secrets
	log      *slog.Logger
	// source is nil if there is no Kafka to ask, or if err says why it cannot be asked.
	source *source
	err    error

	// warned has the warnings that have been given, so that each is logged once.
	warned  sync.Map
	groups  groupCopier
	extras  extras
	cancel  context.CancelFunc
	running sync.WaitGroup
}

var errSecretsLost = errors.New("the source's secrets are not in the bucket, so a restore has lost them; run `yarder migrate start` again")

func (s *Service) startRunner(stored catalog.Source) *runner {
	r := &runner{Service: s, stored: stored, log: s.Log.With("source", stored.ID)}
	r.err = r.open()

	var ctx context.Context
	ctx, r.cancel = context.WithCancel(s.ctx)
	r.running.Go(func() { r.keepRunning(ctx, r.coordinate) })
	if r.source != nil {
		r.running.Go(func() { r.keepRunning(ctx, r.copyRecords) })
	}
	return r
}

func (r *runner) open() (err error) {
	r.settings, err = decodeSettings(r.stored.Settings)
	switch {
	case err != nil, len(r.settings.Brokers) == 0:
		return err
	case r.stored.Secrets != nil:
		if json.Unmarshal(r.stored.Secrets, &r.secrets) != nil || r.secrets.Version != settingsVersion {
			return errors.New("this release cannot read the source's secrets; run `yarder migrate start` again")
		}
	case r.settings.HasSecrets:
		return errSecretsLost
	}
	r.source, err = connect(r.stored.ID, r.settings.Brokers, r.secrets.Properties)
	return err
}

// keepRunning starts a job again after a panic, until ctx ends.
func (r *runner) keepRunning(ctx context.Context, job func(context.Context)) {
	for ctx.Err() == nil {
		err := panics.Catch(func() error {
			job(ctx)
			return nil
		})
		if err != nil {
			r.log.Error("a migration's job has failed, and starts again", "cause", err)
		}
		_ = deadline.Sleep(ctx, time.Second)
	}
}

func (r *runner) close() {
	r.cancel()
	r.running.Wait()
	r.extras.close()
	if r.source != nil {
		r.source.Close()
	}
}

// A refusal is an error that repeating the command will not mend.
type refusal struct{ error }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Serve carries out one command of `yarder migrate`.
func (s *Service) Serve(ctx context.Context, request migration.Request) (response migration.Response) {
	err := panics.Catch(func() (err error) {
		switch {
		case request.Start != nil:
			response.Plan, err = s.start(ctx, *request.Start)
		case request.Status != nil:
			response.Migrations, err = s.status(ctx, *request.Status)
		case request.Finish != nil:
			response.Finished, err = s.finish(ctx, *request.Finish)
		case request.Abort != nil:
			response.Aborted, err = s.abort(ctx, *request.Abort)
		case request.Forget != nil:
			err = s.forget(ctx, request.Forget.Source)
		case request.History != nil:
			err = s.changeHistory(ctx, *request.History)
		default:
			err = refusef("this broker does not know that command; use its own release")
		}
		return err
	})
	if err != nil {
		_, isRefusal := errors.AsType[refusal](err)
		response.Error = err.Error()
		response.Retry = !isRefusal
	}
	return response
}

func (s *Service) changeHistory(ctx context.Context, change migration.History) error {
	if err := s.History.Change(ctx, change); err != nil {
		return refusal{err}
	}
	return nil
}

// alterSettings changes the stored settings of a source that exists.
func (s *Service) alterSettings(ctx context.Context, id string, change func(*settings, *catalog.Source) error) error {
	return s.Catalog.AlterSource(ctx, id, func(stored *catalog.Source) error {
		if stored.Settings == nil {
			return refusal{catalog.ErrNoSource}
		}
		return editSettings(stored, change)
	})
}

func editSettings(stored *catalog.Source, change func(*settings, *catalog.Source) error) error {
	current, err := decodeSettings(stored.Settings)
	if err == nil {
		err = change(&current, stored)
	}
	if err != nil {
		return refusal{err}
	}
	stored.Settings, err = json.Marshal(current)
	return err
}

// maxListed bounds the names in one message.
const maxListed = 5

// listSome joins the first few of some texts, and counts the others.
func listSome(texts []string, separator string) string {
	if len(texts) <= maxListed {
		return strings.Join(texts, separator)
	}
	return strings.Join(append(slices.Clone(texts[:maxListed]), fmt.Sprintf("and %d more", len(texts)-maxListed)), separator)
}
