package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

const (
	// A broker that has not answered within these limits is taken for dead, and another is asked.
	// It may take a minute to look at the source and its bucket, and ten seconds for anything else.
	longAnswerLimit  = 90 * time.Second
	shortAnswerLimit = 20 * time.Second

	// The pause before a request is sent again doubles from firstPause to longestPause.
	firstPause   = 25 * time.Millisecond
	longestPause = time.Second
)

// A Migrator sends the requests of `yarder migrate`. Any broker serves them, so it keeps to one until that fails.
type Migrator struct {
	cluster *Client
	kafka   *kgo.Client
	brokers map[string]*kgo.Broker
	// current is the address of the broker in use. It is empty if one has to be chosen.
	current string
}

// Migrator returns a Migrator for the cluster. The caller must close it.
func (c *Client) Migrator() (*Migrator, error) {
	// Each broker is a seed, so that it can be reached without the help of another, which may be dead.
	kafka, err := c.NewClient(kgo.SeedBrokers(c.advertised...), kgo.RequestTimeoutOverhead(longAnswerLimit))
	if err != nil {
		return nil, err
	}
	m := &Migrator{cluster: c, kafka: kafka, brokers: map[string]*kgo.Broker{}}
	for i, seed := range kafka.SeedBrokers() {
		m.brokers[c.advertised[i]] = seed
	}
	return m, nil
}

// Close ends the connections.
func (m *Migrator) Close() { m.kafka.Close() }

// InTheClear reports whether a request may cross a network without TLS.
func (m *Migrator) InTheClear() bool {
	return !m.cluster.usesTLS() && slices.ContainsFunc(m.cluster.advertised, isRemote)
}

func isRemote(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// Start begins a migration, unless it is a dry run or one of the plan's findings blocks it.
func (m *Migrator) Start(ctx context.Context, start migration.Start) (migration.Plan, error) {
	response, err := m.send(ctx, migration.Request{Start: &start}, m.giveUpAt())
	switch {
	case response.Plan != nil:
		return *response.Plan, err
	case err != nil:
		return migration.Plan{}, err
	}
	return migration.Plan{}, errors.New("the broker's answer has no plan")
}

// Status describes each migration, with those of its topics that are selected.
func (m *Migrator) Status(ctx context.Context, topics migration.Selection) ([]migration.Status, error) {
	response, err := m.send(ctx, migration.Request{Status: &topics}, m.giveUpAt())
	return append([]migration.Status{}, response.Migrations...), err
}

// Abort removes the copies of topics that have not been cut over, and returns their names.
func (m *Migrator) Abort(ctx context.Context, topics migration.Selection) ([]string, error) {
	response, err := m.send(ctx, migration.Request{Abort: &topics}, m.giveUpAt())
	return append([]string{}, response.Aborted...), err
}

// ChangeHistory changes what is done with adopted segments.
func (m *Migrator) ChangeHistory(ctx context.Context, change migration.History) error {
	_, err := m.send(ctx, migration.Request{History: &change}, m.giveUpAt())
	return err
}

// Forget stops the watch on a source, and erases its secrets.
func (m *Migrator) Forget(ctx context.Context, forget migration.Forget) error {
	_, err := m.send(ctx, migration.Request{Forget: &forget}, m.giveUpAt())
	return err
}

func (m *Migrator) giveUpAt() time.Time { return time.Now().Add(m.cluster.Timeout) }

// send repeats a request while it fails in a way that may pass, and begins no attempt after giveUpAt.
// An attempt that has begun is waited for, since its outcome would otherwise be unknown.
func (m *Migrator) send(ctx context.Context, request migration.Request, giveUpAt time.Time) (migration.Response, error) {
	unanswered := false
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		response, err := m.attempt(ctx, request)
		switch {
		case ctx.Err() != nil:
			return response, ctx.Err()
		case errors.Is(err, errNoMigrations):
			return response, err
		case err != nil:
			unanswered = true
		case response.Error == "":
			return response, nil
		case !response.Retry:
			return response, errors.New(response.Error)
		default:
			err = errors.New(response.Error)
		}

		if time.Now().Add(pause).After(giveUpAt) {
			if unanswered && request.Status == nil {
				err = fmt.Errorf("%w\na request got no answer, and may have taken effect; see 'yarder migrate status'", err)
			}
			return response, err
		}
		m.current = ""
		if err := deadline.Sleep(ctx, pause); err != nil {
			return response, err
		}
	}
}

// attempt sends a request to the broker in use, or else to the first that answers.
func (m *Migrator) attempt(ctx context.Context, request migration.Request) (response migration.Response, err error) {
	if m.current == "" {
		m.current, _, err = firstToAnswer(ctx, m.brokers, m.cluster.connectLimit())
		if err != nil {
			return response, fmt.Errorf("cannot use %w", err)
		}
	}
	if request.Start == nil && request.History == nil {
		return m.exchange(ctx, request, shortAnswerLimit)
	}

	// These two carry secrets, which only a broker that knows them for such may get: Kafka can log a request's tagged fields.
	// Any answer to a harmless request shows that, a refusal too.
	probe := migration.Request{Status: &migration.Selection{Topics: "^$"}}
	if _, err := m.exchange(ctx, probe, shortAnswerLimit); err != nil {
		return response, err
	}
	return m.exchange(ctx, request, longAnswerLimit)
}

var errNoMigrations = errors.New("it is Kafka, or a Yarder too old to have 'migrate'; --brokers names the Yarder cluster to move to")

func (m *Migrator) exchange(ctx context.Context, request migration.Request, limit time.Duration) (response migration.Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	request.Version = migration.Version
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	carrier := kmsg.NewPtrIncrementalAlterConfigsRequest()
	carrier.UnknownTags.Set(migration.Tag, body)
	answer, err := m.brokers[m.current].Request(ctx, carrier)
	if errors.Is(err, context.DeadlineExceeded) {
		return response, fmt.Errorf("%s gave no answer within %s", m.current, limit)
	}
	if err != nil {
		return response, fmt.Errorf("%s gave no answer: %w", m.current, err)
	}

	var field []byte
	answer.(*kmsg.IncrementalAlterConfigsResponse).UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == migration.Tag {
			field = value
		}
	})
	if field == nil {
		return response, fmt.Errorf("cannot use %s: %w", m.current, errNoMigrations)
	}
	if err := json.Unmarshal(field, &response); err != nil {
		return response, fmt.Errorf("read the answer of %s: %w", m.current, err)
	}
	return response, nil
}
