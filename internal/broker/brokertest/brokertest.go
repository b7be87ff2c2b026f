// Package brokertest runs a whole broker inside a test's process, on loopback and with a directory for its bucket.
// It uses sockets, so it works on the real clock only.
package brokertest

import (
	"context"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// patience is how long a test waits for something that takes moments on an idle machine.
const patience = time.Minute

// Config returns the settings of a lone broker with a new data directory. It takes one snapshot, at its start.
// It uploads its WAL when it stops, and otherwise keeps it for longer than a test runs.
func Config(t *testing.T, bucket string) broker.Config {
	return broker.Config{
		Listeners:    []protocol.Listener{{Name: catalog.DefaultListener, Address: "127.0.0.1:0"}},
		HTTP:         "127.0.0.1:0",
		Data:         t.TempDir(),
		Store:        location.Location{Dir: bucket},
		WALFileBytes: 1 << 20,
		WALMaxBytes:  64 << 20,
		WALFileAge:   time.Hour,
		CacheBytes:   4 << 20,
		Broker: protocol.Settings{
			AutoCreateTopics:  true,
			DefaultPartitions: 1,
			Defaults:          topic.Settings{topic.RetentionMs: "-1", topic.RetentionBytes: "-1"},
			MaxRequestBytes:   1 << 20,
			MaxConnections:    100,
			BufferBytes:       4 << 20,
		},
		Janitor: janitor.Policy{
			RollBytes:             1 << 30,
			RollAge:               time.Hour,
			Grace:                 time.Hour,
			TableWait:             time.Hour,
			SnapshotInterval:      time.Hour,
			ProducerExpiry:        time.Hour,
			TransactionalIDExpiry: time.Hour,
		},
		OffsetRetention: time.Hour,
		DrainTimeout:    patience,
	}
}

// A Broker is a call of broker.Serve that is under way.
type Broker struct {
	t      *testing.T
	log    logBuffer
	cancel context.CancelFunc
	ended  chan struct{}
	err    error // the result of Serve, once ended is closed
}

// Launch starts a broker without waiting for it. It is stopped at the end of the test.
func Launch(t *testing.T, config broker.Config) *Broker {
	ctx, cancel := context.WithCancel(context.Background())
	b := &Broker{t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(b.ended)
		b.err = broker.Serve(ctx, config, slog.New(slog.NewTextHandler(&b.log, nil)))
	}()
	t.Cleanup(func() {
		cancel()
		<-b.ended
	})
	return b
}

// Start starts a broker and waits until it is ready.
func Start(t *testing.T, config broker.Config) *Broker {
	t.Helper()
	b := Launch(t, config)
	b.address()
	return b
}

// Stop does what SIGTERM does, and waits for the broker to end.
func (b *Broker) Stop() {
	b.t.Helper()
	b.cancel()
	require.NoError(b.t, b.Wait())
}

// Wait returns the result of broker.Serve.
func (b *Broker) Wait() error {
	b.t.Helper()
	select {
	case <-b.ended:
	case <-time.After(patience):
		require.FailNow(b.t, "the broker has not ended", b.Log())
	}
	return b.err
}

// Log returns what the broker has logged so far.
func (b *Broker) Log() string { return b.log.String() }

// AwaitLog waits until the log matches a regular expression, and returns the match and its groups.
func (b *Broker) AwaitLog(pattern string) []string {
	b.t.Helper()
	wanted := regexp.MustCompile(pattern)
	require.EventuallyWithT(b.t, func(c *assert.CollectT) {
		assert.Regexp(c, wanted, b.Log())
	}, patience, 5*time.Millisecond)
	return wanted.FindStringSubmatch(b.Log())
}

func (b *Broker) address() string {
	b.t.Helper()
	return b.AwaitLog(`msg=ready listen=(\S+)`)[1]
}

// HTTP returns the address of the broker's console.
func (b *Broker) HTTP() string {
	b.t.Helper()
	return b.AwaitLog(` http=(\S+)`)[1]
}

// Get asks the broker's console for a path.
func (b *Broker) Get(path string) (status int, body string) {
	b.t.Helper()
	response, err := http.Get("http://" + b.HTTP() + path)
	require.NoError(b.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(b.t, err)
	return response.StatusCode, string(data)
}

// Produce writes each value as a record, and waits for them to be acknowledged.
func (b *Broker) Produce(topicName string, values ...string) {
	b.t.Helper()
	client := b.Client(kgo.DefaultProduceTopic(topicName), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0))
	defer client.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()

	for _, value := range values {
		require.NoError(b.t, client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
	}
}

// Consume returns the values of a topic's records from its start, once at least count of them have come.
func (b *Broker) Consume(topicName string, count int) (values []string) {
	b.t.Helper()
	client := b.Client(kgo.ConsumeTopics(topicName), kgo.FetchMaxWait(50*time.Millisecond))
	defer client.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()

	for len(values) < count {
		fetches := client.PollFetches(ctx)
		require.NoError(b.t, fetches.Err(), "only %q came", values)
		for record := range fetches.RecordsAll() {
			values = append(values, string(record.Value))
		}
	}
	return values
}

// Client returns a client, which the caller closes.
func (b *Broker) Client(opts ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(b.address()), kgo.MetadataMinAge(10*time.Millisecond))...)
	require.NoError(b.t, err)
	return client
}

// Files returns the content of every file under a directory, by its path there.
func Files(t *testing.T, dir string) map[string]string {
	t.Helper()
	root := os.DirFS(dir)
	files := map[string]string{}
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, path)
		files[path] = string(data)
		return err
	})
	require.NoError(t, err)
	return files
}

// A logBuffer can be read while the broker writes to it.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
