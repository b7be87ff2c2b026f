// Package console_test uses the broker's console: in Chromium as a person would, and over plain HTTP as a script would.
package console_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, rig.Parallel(4)) }

// markup would add an element and run a script, in an element or in an attribute, if a page did not escape it.
const markup = `"'></pre></textarea><img src=x id=planted><script>document.title='run'</script>{{.}}`

// A webClient asks a console for pages, and follows no redirect.
type webClient struct {
	base      string
	header    http.Header
	transport http.RoundTripper
}

func webOf(broker *servers.Yarder) webClient {
	return webClient{base: "http://" + broker.HTTP, header: http.Header{"Accept": {"text/html"}}}
}

func (c webClient) with(name, value string) webClient {
	c.header = c.header.Clone()
	c.header.Set(name, value)
	return c
}

func (c webClient) as(user, password string) webClient {
	request := http.Request{Header: http.Header{}}
	request.SetBasicAuth(user, password)
	return c.with("Authorization", request.Header.Get("Authorization"))
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (c webClient) send(t require.TestingT, method, path string, form url.Values) reply {
	request, err := http.NewRequest(method, c.base+path, strings.NewReader(form.Encode()))
	require.NoError(t, err)
	request.Header = c.with("Content-Type", "application/x-www-form-urlencoded").header
	request.Host = c.header.Get("Host")
	request.Close = true

	client := http.Client{
		Transport:     c.transport,
		Timeout:       rig.Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{status: response.StatusCode, header: response.Header, body: string(body)}
}

func (c webClient) get(t require.TestingT, path string) reply {
	return c.send(t, http.MethodGet, path, nil)
}

func (c webClient) post(t require.TestingT, path string, form url.Values) reply {
	return c.send(t, http.MethodPost, path, form)
}

// page returns a page that must be served.
func (c webClient) page(t require.TestingT, path string) reply {
	r := c.get(t, path)
	require.Equal(t, http.StatusOK, r.status, "%s: %s", path, r.text())
	return r
}

// await waits until the text of a page matches a pattern.
func (c webClient) await(t *testing.T, path, pattern string) {
	t.Helper()
	rig.Eventually(t, func(t *assert.CollectT) { assert.Regexp(t, pattern, c.get(t, path).text()) })
}

var tag = regexp.MustCompile(`<[^>]*>`)

// text returns the body's words, with one space between them.
func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(r.body, " "))), " ")
}

// all returns the first group of each match in the body.
func (r reply) all(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.body, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

// positions returns "partition : offset" for each record in a list.
func (r reply) positions() []string { return r.all(`position">([^<]*)<`) }

// next returns the address of the next page, or "".
func (r reply) next() string { return strings.Join(r.all(`rel="next" href="([^"]*)"`), "") }

// A kafka is a client that puts each record in the partition that it names.
type kafka struct {
	*kgo.Client
	t     *testing.T
	admin *kadm.Client
}

func connect(t *testing.T, broker *servers.Yarder, opts ...kgo.Opt) kafka {
	opts = append([]kgo.Opt{
		kgo.SeedBrokers(broker.Address),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.ProducerLinger(0),
		kgo.FetchMaxWait(200 * time.Millisecond),
	}, opts...)
	client, err := kgo.NewClient(opts...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return kafka{Client: client, t: t, admin: kadm.NewClient(client)}
}

func (k kafka) create(partitions int32, names ...string) {
	created, err := k.admin.CreateTopics(rig.Patient(k.t), partitions, 1, nil, names...)
	require.NoError(k.t, err)
	require.NoError(k.t, created.Error())
}

func (k kafka) produce(records ...*kgo.Record) {
	require.NoError(k.t, k.ProduceSync(rig.Patient(k.t), records...).FirstErr())
}

// fill puts count records in partition 0.
func (k kafka) fill(topic string, count int) {
	var records []*kgo.Record
	for i := range count {
		records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, "key-", i), Value: fmt.Appendf(nil, `{"n":%d}`, i)})
	}
	k.produce(records...)
}

// commit sets a group's offset in partition 0.
func (k kafka) commit(group, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	require.NoError(k.t, k.admin.CommitAllOffsets(rig.Patient(k.t), group, offsets))
}

// committed returns a group's offset in partition 0.
func (k kafka) committed(group, topic string) int64 {
	offsets, err := k.admin.FetchOffsets(rig.Patient(k.t), group)
	require.NoError(k.t, err)
	return offsets[topic][0].At
}

// end returns the high watermark of partition 0.
func (k kafka) end(topic string) int64 {
	offsets, err := k.admin.ListEndOffsets(rig.Patient(k.t), topic)
	require.NoError(k.t, err)
	return offsets[topic][0].Offset
}

// password is that of every user of a secured broker.
const password = "open-sesame"

// securedFlags give a broker the users admin, reader and outsider. Only admin has any right.
func securedFlags(t *testing.T, more ...string) []string {
	users := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(users, fmt.Appendf(nil, "admin=%[1]s\nreader=%[1]s\noutsider=%[1]s\n", password), 0o600))
	return append([]string{"--sasl", "PLAIN", "--sasl-users", users, "--super-user", "User:admin"}, more...)
}

func asAdmin() kgo.Opt { return kgo.SASL(plain.Auth{User: "admin", Pass: password}.AsMechanism()) }
