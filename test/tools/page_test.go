package tools_test

import (
	"fmt"
	"html"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const markup = `<img src=x id=planted><script>document.title='run'</script>`

// browse returns a page's document as Chromium has built it.
func browse(t *testing.T, address string) string {
	chromium := rig.Program(t, "chromium")
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	document, _ := rig.Output(t, 0, exec.Command(chromium, append(flags, "http://"+address+"/")...))
	return document
}

// requireStuck looks at a page once an upload's second part has been refused with markup for a message.
func requireStuck(t *testing.T, address, key string) {
	rig.Eventually(t, func(c *assert.CollectT) {
		_, page, err := servers.Get(t.Context(), address, "/")
		require.NoError(c, err)
		assert.Contains(c, page, "Last error")
	})
	document := browse(t, address)
	const escapedError = `Last error: [^<]*503 SlowDown[^<]*&lt;img src=x id=planted&gt;&lt;script&gt;`
	assert.Regexp(t, `(?s)<section class="card" id="uploads">.*`+key+`.*`+escapedError+`.*</section>`, document)
	assert.Regexp(t, `(?s)<table id="failures">.*SlowDown.*id="caches">\s*<li>`, document)
	assert.NotRegexp(t, `<img src="?x|<script>|<title>run`, document)
}

func storeRefusingSecondParts(t *testing.T) *rig.Store {
	store := rig.NewStore(t, rig.Seaweed)
	secondPart := faultproxy.All(faultproxy.Is(faultproxy.Part), faultproxy.PartNumber(2))
	store.Proxy.Add(faultproxy.When(secondPart, func(c *faultproxy.Call) {
		c.Body()
		c.Fail(http.StatusServiceUnavailable, "SlowDown", html.EscapeString(markup))
	}))
	return store
}

func TestTheDaemonsPageShowsAStuckUploadAndItsCause(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	driver, address := jvm.Start(t, jvm.Options{}), fmt.Sprint("127.0.0.1:", servers.FreePort())
	require.NoError(t, driver.Configure(storeRefusingSecondParts(t).Settings(t, map[string]string{"yarder.http.address": address})))
	s := jvm.NewSegment(t, 17*mib)
	driver.Go(jvm.Order{Op: "copy", Segment: s})
	requireStuck(t, address, s.ID)
}

func TestTheBrokersPageShowsAStuckUploadAndItsCause(t *testing.T) {
	t.Parallel()
	store := storeRefusingSecondParts(t)
	broker := rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), "--wal-file-bytes=20MiB", "--wal-file-age=1m")
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	require.NoError(t, err)
	defer client.Close()

	topics := []string{"orders", "clicks", "clicks"}
	for i := range 48 {
		record := &kgo.Record{Topic: topics[i%len(topics)], Value: make([]byte, mib/2)}
		require.NoError(t, client.ProduceSync(rig.Patient(t), record).FirstErr())
	}
	requireStuck(t, broker.HTTP, "wal/")
}
