// Package registry_test uses the schema registry of real brokers: with clients' serializers, with ACLs, in a cluster, and across restores.
package registry_test

import (
	"net"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, rig.Parallel(4)) }

// A broker serves the schema registry at url.
type broker struct {
	*servers.Yarder
	url string
}

func newBroker(t *testing.T, flags ...string) broker {
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(servers.FreePort()))
	return broker{Yarder: rig.NewYarder(t, append(flags, "--schema-registry", address)...), url: "http://" + address}
}

func serve(t *testing.T, flags ...string) broker {
	t.Helper()
	b := newBroker(t, flags...)
	require.NoError(t, b.Start(t.Context()))
	return b
}

func (b broker) registry(t *testing.T, options ...sr.ClientOpt) *sr.Client {
	defaults := []sr.ClientOpt{sr.URLs(b.url), sr.HTTPClient(&http.Client{Timeout: rig.Patience})}
	client, err := sr.NewClient(append(defaults, options...)...)
	require.NoError(t, err)
	return client
}

func (b broker) kafka(t *testing.T, options ...kgo.Opt) *kgo.Client {
	defaults := []kgo.Opt{
		kgo.SeedBrokers(b.Address),
		kgo.AllowAutoTopicCreation(),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.ProducerLinger(0),
		kgo.FetchMaxWait(200 * time.Millisecond),
	}
	client, err := kgo.NewClient(append(defaults, options...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func create(t *testing.T, client *sr.Client, subject string, s sr.Schema) sr.SubjectSchema {
	t.Helper()
	created, err := client.CreateSchema(t.Context(), subject, s)
	require.NoError(t, err)
	return created
}

func requireCode(t *testing.T, code int, err error) {
	t.Helper()
	var refusal *sr.ResponseError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, code, refusal.ErrorCode, refusal.Message)
}

// recordWith returns an Avro record with one field, which has a default.
func recordWith(field, kind string) sr.Schema {
	return sr.Schema{Schema: `{"type":"record","name":"R","fields":[{"name":"` + field + `","type":["null","` + kind + `"],"default":null}]}`}
}
