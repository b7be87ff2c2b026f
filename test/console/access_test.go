package console_test

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/issuer"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// Every name and record that plant makes has the word "private" in it.
const (
	privateTopic = "private-topic"
	privateGroup = "private-group"
	privateValue = "private-value"
)

// plant gives a broker a topic with two records, a group at offset 1, and an open transaction.
func plant(t *testing.T, broker *servers.Yarder, opts ...kgo.Opt) kafka {
	k := connect(t, broker, opts...)
	k.create(1, privateTopic)
	k.produce(&kgo.Record{Topic: privateTopic, Value: []byte(privateValue)})
	k.commit(privateGroup, privateTopic, 1)
	producer := connect(t, broker, append(opts, kgo.TransactionalID("private-id"), kgo.TransactionTimeout(10*time.Minute))...)
	require.NoError(t, producer.BeginTransaction())
	producer.fill(privateTopic, 1)
	return k
}

func requireUnchanged(t *testing.T, k kafka) {
	t.Helper()
	topics, err := k.admin.ListTopics(rig.Patient(t))
	require.NoError(t, err)
	assert.Equal(t, []string{privateTopic}, topics.Names())
	assert.EqualValues(t, 2, k.end(privateTopic))
	assert.EqualValues(t, 1, k.committed(privateGroup, privateTopic))
}

// walk asks for every route in the router's own table, about what plant has made, and returns the replies by their patterns.
func walk(t *testing.T, web webClient) map[string]reply {
	fill := strings.NewReplacer(
		"{$}", "", "{topic}", privateTopic, "{partition}", "0", "{offset}", "0", "{name}", "style.css", "{profile...}", "")
	form := url.Values{"name": {"made"}, "value": {"made"}, "to": {"oldest"}}

	replies := map[string]reply{}
	var mu sync.Mutex
	// They are sent together, since the answer to each wrong password is delayed.
	var requests sync.WaitGroup
	defer requests.Wait()
	for _, pattern := range pagePatterns() {
		method, path, _ := strings.Cut(fill.Replace(pattern), " ")
		require.NotContains(t, path, "{", "give the walk a value for this wildcard")
		requests.Go(func() {
			r := web.send(t, method, path+"?seconds=1&id="+privateGroup+"&subject="+privateSubject, form)
			// A page's links repeat the query that it was asked with.
			r.body = strings.NewReplacer("id="+privateGroup, "", "subject="+privateSubject, "").Replace(r.body)
			mu.Lock()
			defer mu.Unlock()
			replies[pattern] = r
		})
	}
	return replies
}

// served returns the patterns of the routes that have not refused.
func served(replies map[string]reply) (patterns []string) {
	for pattern, r := range replies {
		if r.status < http.StatusBadRequest {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

var (
	openRoutes     = []string{"GET /healthz", "GET /readyz", "GET /assets/{name}"}
	filteredRoutes = []string{"GET /{$}", "GET /topics", "GET /groups", "GET /transactions", "GET /tables", "GET /schemas"}
	// describingRoutes are all that a visitor gets who may describe everything, and do nothing else.
	describingRoutes = slices.Concat(openRoutes, filteredRoutes,
		[]string{"GET /metrics", "GET /status", "GET /cost", "GET /migrations", "GET /migrations.json", "GET /topics/{topic}", "GET /group"})
)

func TestEveryRouteRefusesStrangersAndUsersWithoutRights(t *testing.T) {
	t.Parallel()
	broker, schemas := serveWithRegistry(t, securedFlags(t, "--http-auth", "--http-pprof", "--console-writes")...)
	schemas.add(privateSubject, sr.TypeJSON, `{"title":"private"}`)
	k := plant(t, broker, asAdmin())
	web := webOf(broker)

	for name, stranger := range map[string]webClient{
		"no password":      web,
		"a wrong password": web.as("admin", "wrong-secret"),
		"an unknown user":  web.as("nobody", password),
		"a made-up token":  web.with("Authorization", "Bearer wrong-secret"),
		"another scheme":   web.with("Authorization", "Digest admin"),
	} {
		for pattern, r := range walk(t, stranger) {
			assert.NotContains(t, r.body, "private", "%s with %s", pattern, name)
			assert.Contains(t, r.header.Get("Content-Security-Policy"), "default-src 'none'", pattern)
			if slices.Contains(openRoutes, pattern) {
				assert.Equal(t, http.StatusOK, r.status, "%s with %s", pattern, name)
				continue
			}
			assert.Equal(t, http.StatusUnauthorized, r.status, "%s with %s", pattern, name)
			assert.Contains(t, r.header.Get("WWW-Authenticate"), "Basic")
		}
	}

	replies := walk(t, web.as("outsider", password))
	assert.ElementsMatch(t, slices.Concat(openRoutes, filteredRoutes, []string{"GET /new-topic"}), served(replies))
	for pattern, r := range replies {
		assert.NotContains(t, r.body, "private", pattern)
		assert.NotContains(t, r.body, broker.DataDir(), pattern)
		assert.Contains(t, []int{http.StatusOK, http.StatusForbidden}, r.status, pattern)
	}
	assert.Equal(t, http.StatusForbidden, web.as("outsider", password).get(t, "/topics/no-such-topic").status)
	requireUnchanged(t, k)

	// The same requests do succeed for a user who has the rights.
	assert.ElementsMatch(t, pagePatterns(), served(walk(t, web.as("admin", password))))
	assert.NotContains(t, broker.Log(), "wrong-secret")
	assert.NotContains(t, broker.Log(), password)
}

func TestATokenSignsInAsItsUser(t *testing.T) {
	t.Parallel()
	tokens := issuer.Start(t)
	broker := rig.Serve(t, securedFlags(t, append(tokens.Flags(), "--sasl", "OAUTHBEARER", "--http-auth", "--console-writes")...)...)
	k := plant(t, broker, asAdmin())
	bearer := func(token string) webClient { return webOf(broker).with("Authorization", "Bearer "+token) }

	const records = "/topics/" + privateTopic + "/records"
	bearer(tokens.Token("admin")).await(t, records, privateValue)
	for name, token := range tokens.BadTokens("admin") {
		assert.Equal(t, http.StatusUnauthorized, bearer(token).get(t, records).status, name)
		assert.NotContains(t, broker.Log(), token, name)
	}
	replies := walk(t, bearer(tokens.Token("outsider")))
	assert.ElementsMatch(t, slices.Concat(openRoutes, filteredRoutes, []string{"GET /new-topic"}), served(replies))
	requireUnchanged(t, k)
}

func TestEachRightOpensOnlyItsOwnPages(t *testing.T) {
	t.Parallel()
	broker, schemas := serveWithRegistry(t, securedFlags(t, "--http-auth", "--console-writes")...)
	schemas.add(privateSubject, sr.TypeJSON, `{"title":"private"}`)
	k := plant(t, broker, asAdmin())
	reader := webOf(broker).as("reader", password)
	allow := func(acl *kadm.ACLBuilder, operation kadm.ACLOperation) map[string]reply {
		acl.Allow("User:reader").Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
		results, err := k.admin.CreateACLs(rig.Patient(t), acl)
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
		return walk(t, reader)
	}
	want := slices.Concat(openRoutes, filteredRoutes, []string{"GET /new-topic"})
	expect := func(replies map[string]reply, more ...string) {
		t.Helper()
		want = append(want, more...)
		assert.ElementsMatch(t, want, served(replies))
	}

	replies := allow(kadm.NewACLs().Groups(privateGroup).TransactionalIDs("private-id"), kadm.OpDescribe)
	expect(replies, "GET /group")
	assert.Contains(t, replies["GET /transactions"].body, "private-id")
	for pattern, r := range replies {
		assert.NotContains(t, r.body, privateTopic, pattern)
	}

	expect(allow(kadm.NewACLs().Topics(privateTopic), kadm.OpDescribe), "GET /topics/{topic}", "GET /schema")
	expect(allow(kadm.NewACLs().Groups(privateGroup), kadm.OpRead))
	expect(allow(kadm.NewACLs().Topics(privateTopic), kadm.OpDescribeConfigs), "GET /topics/{topic}/settings")
	expect(allow(kadm.NewACLs().Clusters(), kadm.OpDescribe),
		"GET /metrics", "GET /status", "GET /cost", "GET /migrations", "GET /migrations.json")
	requireUnchanged(t, k)

	expect(allow(kadm.NewACLs().Topics(privateTopic), kadm.OpRead),
		"GET /topics/{topic}/records", "GET /topics/{topic}/records/{partition}/{offset}", "POST /group/reset")
	expect(allow(kadm.NewACLs().Topics(privateTopic), kadm.OpWrite), "GET /topics/{topic}/produce", "POST /topics/{topic}/produce")
	expect(allow(kadm.NewACLs().Topics("made"), kadm.OpCreate), "POST /new-topic")
}

func requireOnlyDescribes(t *testing.T, web webClient, reason string) {
	t.Helper()
	replies := walk(t, web)
	assert.ElementsMatch(t, describingRoutes, served(replies))
	for pattern, r := range replies {
		assert.NotContains(t, r.body, privateValue, pattern)
	}
	assert.Contains(t, replies["GET /topics/{topic}/records"].text(), reason)
	assert.Contains(t, replies["GET /schema"].text(), reason)
}

func TestABrokerWithACLsShowsNoRecordOnAnOpenListener(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, securedFlags(t)...)
	k := plant(t, broker, asAdmin())
	requireOnlyDescribes(t, webOf(broker), "Add --http-auth")
	requireOnlyDescribes(t, webOf(broker).as("admin", password), "Add --http-auth")
	requireUnchanged(t, k)
}

func TestTheConsoleIsReadOnlyByDefault(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	k := plant(t, broker)
	replies := walk(t, webOf(broker))
	reading := []string{"GET /topics/{topic}/settings", "GET /topics/{topic}/records", "GET /topics/{topic}/records/{partition}/{offset}"}
	assert.ElementsMatch(t, slices.Concat(describingRoutes, reading), served(replies))
	assert.Contains(t, replies["POST /new-topic"].text(), "--console-writes")
	assert.Contains(t, replies["GET /debug/pprof/profile"].text(), "--http-pprof")
	requireUnchanged(t, k)
}

func TestAnotherSiteCanNeitherPostNorRebindItsName(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--console-writes", "--http-host", "console.example")
	k := plant(t, broker)
	web := webOf(broker)

	requireOnlyDescribes(t, web.with("Host", "rebound.example:9480").with("Sec-Fetch-Site", "same-origin"), "--http-host")
	for _, other := range []webClient{
		web.with("Sec-Fetch-Site", "cross-site"),
		web.with("Sec-Fetch-Site", "same-site"),
		web.with("Origin", "http://other.example"),
	} {
		for _, pattern := range served(walk(t, other)) {
			assert.NotContains(t, pattern, http.MethodPost)
		}
	}
	requireUnchanged(t, k)

	for _, host := range []string{"Console.example:443", "localhost", "[::1]:9480"} {
		assert.Contains(t, web.with("Host", host).page(t, "/topics/"+privateTopic+"/records").body, privateValue, host)
	}
}

func TestStrangersAreNotToldWhyABrokerIsInTrouble(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	endOutage := store.Proxy.Add(faultproxy.Status(http.StatusServiceUnavailable, "SlowDown"))
	broker := rig.NewYarder(t, securedFlags(t, "--http-auth", "--store", store.StoreURL(store.Proxy.URL, "kafka"), "--wal-file-age=100ms")...)
	require.NoError(t, broker.Launch())
	web := webOf(broker)
	web.await(t, "/readyz", "^not ready: ")
	rig.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, broker.Log(), "SlowDown") })

	replies := walk(t, web)
	assert.ElementsMatch(t, []string{"GET /healthz", "GET /assets/{name}"}, served(replies))
	for pattern, r := range replies {
		assert.NotContains(t, r.body, "SlowDown", pattern)
	}

	endOutage()
	require.NoError(t, broker.AwaitReady(t.Context()))
	store.Proxy.Add(faultproxy.Status(http.StatusServiceUnavailable, "SlowDown"))
	plant(t, broker, asAdmin())
	web.as("admin", password).await(t, "/readyz", "^ready the store has been failing.*SlowDown")
	for _, other := range []webClient{web, web.as("outsider", password)} {
		assert.Equal(t, "ready\n", other.page(t, "/readyz").body)
		for pattern, r := range walk(t, other) {
			assert.NotContains(t, r.body, "SlowDown", pattern)
		}
	}
}

func TestTheCertificateIsRenewedWithoutARestart(t *testing.T) {
	t.Parallel()
	certificateFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	renew := func() http.RoundTripper {
		authority := faultproxy.NewAuthority()
		certificate, key := authority.Issue("127.0.0.1")
		require.NoError(t, os.WriteFile(certificateFile, certificate, 0o600))
		require.NoError(t, os.WriteFile(keyFile, key, 0o600))
		return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool()}}
	}

	trusting := renew()
	broker := rig.NewYarder(t, securedFlags(t, "--http-auth", "--http-tls-cert", certificateFile, "--http-tls-key", keyFile)...)
	require.NoError(t, broker.Launch())
	web := webOf(broker).as("admin", password)
	secure := webClient{base: "https://" + broker.HTTP, header: web.header, transport: trusting}
	secure.await(t, "/status", `"ready": true`)

	secure.transport = renew()
	secure.await(t, "/status", `"ready": true`)
	assert.Contains(t, web.get(t, "/healthz").body, "HTTP request to an HTTPS server")
}
