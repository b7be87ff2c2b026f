package release_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	bootstrapHost = "yarder.kafka.svc.cluster.local"
	adminPassword = "the-admins-password"
)

// A release is an installed chart whose pods are processes.
type release struct {
	t         *testing.T
	authority *faultproxy.Authority
	secrets   secrets
	args      []string
	pods      []*pod
}

func newRelease(t *testing.T, args ...string) *release {
	rig.Needs(t, "helm")
	r := &release{t: t, authority: faultproxy.NewAuthority()}
	certificate, key := r.authority.Issue(bootstrapHost)
	r.secrets = secrets{
		"yarder-catalog": {"password": "the-databases-password"},
		"yarder-users":   {"users.properties": "admin=" + adminPassword + "\n"},
		"yarder-tls":     {"tls.crt": string(certificate), "tls.key": string(key)},
		"yarder-store":   {"AWS_ACCESS_KEY_ID": servers.AccessKey, "AWS_SECRET_ACCESS_KEY": servers.SecretKey},
	}
	store := rig.NewStore(t, rig.Fake)
	r.args = append(slices.Clone(args),
		"--set=catalog.url="+rig.NewDatabase(t),
		"--set=store.url="+store.StoreURL(store.Proxy.URL, "kafka"),
		"--set=store.existingSecret=yarder-store")
	return r
}

// start runs a pod in each zone, and waits for its probes. Each has ports of its own, since they share one address.
func (r *release) start(zones ...string) (last manifests) {
	for i, zone := range zones {
		ports := fmt.Sprintf("--set=ports.kafka=%d,ports.external=%d,ports.http=%d", servers.FreePort(), servers.FreePort(), servers.FreePort())
		last = render(r.t, slices.Concat(r.args, []string{ports})...)
		r.pods = append(r.pods, startPod(r.t, last, r.secrets, fmt.Sprint("yarder-", i), zone))
	}
	for _, p := range r.pods {
		r.awaitStatus(p, p.LivenessProbe, http.StatusOK)
		r.awaitStatus(p, p.ReadinessProbe, http.StatusOK)
	}
	return last
}

func (r *release) tlsConfig() *tls.Config {
	return &tls.Config{RootCAs: r.authority.Pool(), ServerName: "127.0.0.1"}
}

func (r *release) awaitStatus(p *pod, check probe, want int) {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: r.tlsConfig(), DisableKeepAlives: true}}
	get := check.HTTPGet
	url := fmt.Sprintf("%s://127.0.0.1:%d%s", strings.ToLower(get.Scheme), p.port(get.Port), get.Path)
	rig.Eventually(r.t, func(c *assert.CollectT) {
		request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, url, nil)
		require.NoError(c, err)
		response, err := client.Do(request)
		require.NoError(c, err)
		defer response.Body.Close()
		assert.Equal(c, want, response.StatusCode)
	})
}

// connect signs in at a port of the first pod. Every name that the client is told of stands for loopback.
func (r *release) connect(port, password string, more ...kgo.Opt) *kgo.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		_, number, _ := net.SplitHostPort(address)
		return (&tls.Dialer{Config: r.tlsConfig()}).DialContext(ctx, network, "127.0.0.1:"+number)
	}
	client, err := kgo.NewClient(append(more,
		kgo.SeedBrokers(fmt.Sprint("127.0.0.1:", r.pods[0].port(port))),
		kgo.Dialer(dial),
		kgo.SASL(scram.Auth{User: "admin", Pass: password}.AsSha512Mechanism()))...)
	require.NoError(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

// awaitBrokers waits until a client of a port is told of every pod, under this domain and in its zone.
func (r *release) awaitBrokers(client *kgo.Client, port, domain string) {
	var want []string
	for _, p := range r.pods {
		want = append(want, fmt.Sprintf("%s.%s:%d in %s", p.name, domain, p.port(port), p.zone))
	}
	rig.Eventually(r.t, func(c *assert.CollectT) {
		response, err := kmsg.NewPtrMetadataRequest().RequestWith(r.t.Context(), client)
		require.NoError(c, err)
		var got []string
		for _, b := range response.Brokers {
			rack := cmp.Or(b.Rack, new(""))
			got = append(got, fmt.Sprintf("%s:%d in %s", b.Host, b.Port, *rack))
		}
		assert.ElementsMatch(c, want, got)
	})
}

func TestTheChartsPodsFormASecuredClusterForClientsInsideAndOutside(t *testing.T) {
	t.Parallel()
	r := newRelease(t, everyOption...)
	all := r.start("zone-a", "zone-b", "zone-c")
	ctx := rig.Patient(t)

	inside := r.connect("kafka", adminPassword)
	outside := r.connect("external", adminPassword, kgo.ConsumeTopics("orders"))
	headless := find[statefulSet](t, all, "StatefulSet/yarder").Spec.ServiceName
	r.awaitBrokers(inside, "kafka", headless+".kafka.svc.cluster.local")
	r.awaitBrokers(outside, "external", "kafka.example.com")
	for _, p := range r.pods {
		assert.True(t, selects(find[service](t, all, "Service/"+headless).Spec.Selector, p.labels))
		own := find[service](t, all, "Service/"+p.name+"-external")
		assert.Equal(t, p.name+".kafka.example.com", own.Metadata.Annotations["external-dns.alpha.kubernetes.io/hostname"])
		for _, other := range r.pods {
			assert.Equal(t, other == p, selects(own.Spec.Selector, other.labels))
		}
	}

	created, err := kadm.NewClient(inside).CreateTopic(ctx, -1, -1, nil, "orders")
	require.NoError(t, err)
	assert.EqualValues(t, 12, created.NumPartitions)
	assert.Equal(t, new("2592000000"), created.Configs["retention.ms"].Value)
	require.NoError(t, inside.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("from inside")}).FirstErr())
	rig.Eventually(t, func(c *assert.CollectT) {
		records := outside.PollFetches(ctx).Records()
		require.Len(c, records, 1)
		assert.Equal(c, "from inside", string(records[0].Value))
	})
	require.ErrorIs(t, r.connect("external", "wrong").Ping(ctx), kerr.SaslAuthenticationFailed)
	anonymousScrape := r.pods[0].ReadinessProbe
	anonymousScrape.HTTPGet.Path = "/metrics"
	r.awaitStatus(r.pods[0], anonymousScrape, http.StatusUnauthorized)

	for _, p := range r.pods {
		p.Stop(rig.Patience)
		assert.Zero(t, p.ExitCode())
		assert.NotContains(t, p.Log(), adminPassword)
		assert.NotContains(t, p.Log(), r.secrets["yarder-catalog"]["password"])
	}
}

func TestTheChartsPodRunsWithNoZoneNoTLSAndNoUsers(t *testing.T) {
	t.Parallel()
	r := newRelease(t, "--set=auth.enabled=false,tls.existingSecret=,catalog.existingSecret=")
	r.start("")

	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, fmt.Sprint("127.0.0.1:", r.pods[0].port("kafka")))
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrapHost), kgo.Dialer(dial))
	require.NoError(t, err)
	defer client.Close()
	r.awaitBrokers(client, "kafka", "yarder-brokers.kafka.svc.cluster.local")
}
