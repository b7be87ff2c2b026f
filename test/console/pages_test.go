package console_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestHostileNamesAndRecordsAreShownAsText(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	broker := rig.Serve(t, "--console-writes")
	k := connect(t, broker)
	longTopic := strings.Repeat("x", 249)
	k.create(1, "orders", longTopic)
	headers := []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}
	k.produce(
		&kgo.Record{Topic: "orders", Key: []byte(markup), Value: []byte(markup), Headers: headers},
		&kgo.Record{Topic: "orders", Value: fmt.Appendf(nil, `{"<img src=x id=planted>":["</span><script>",1e999,{}],"id":%d}`, 1<<62+1)},
		&kgo.Record{Topic: "orders", Value: []byte("\x00\xff<img src=x id=planted>")},
		&kgo.Record{Topic: "orders", Key: []byte("gone")},
		&kgo.Record{Topic: longTopic, Value: []byte(strings.Repeat("y", 5000))},
	)
	oddGroup := "../a&id=b#\xff\u202e" + strings.Repeat("z", 1000)
	k.commit(oddGroup, longTopic, 0)
	member := connect(t, broker, kgo.ConsumerGroup(markup), kgo.ConsumeTopics("orders"), kgo.ClientID(markup), kgo.DisableAutoCommit())
	require.NoError(t, member.CommitRecords(rig.Patient(t), member.PollRecords(rig.Patient(t), 1).Records()...))
	producer := connect(t, broker, kgo.TransactionalID(markup), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(t, producer.BeginTransaction())
	producer.fill(longTopic, 2)

	b := newBrowser(t, "http://"+broker.HTTP)
	b.open("/topics/orders/records")
	run(b, chromedp.Evaluate[bool](`Array.from(document.querySelectorAll("details"), (e) => e.open = true).length > 0`))
	assert.Equal(t, 3, strings.Count(b.text("#records li:last-child .contents"), markup+" ")-1, "the key, the value and a header")
	assert.Contains(t, b.text("#records pre"), `{ "<img src=x id=planted>": [ "</span><script>", 1e999, {} ], "id": 4611686018427387905 }`)
	assert.Contains(t, b.text("#records pre"), "00 ff 3c 69")
	assert.Contains(t, b.text("#records li:first-child"), "Value null")
	b.inspect("hostile-records")
	b.follow("#records li:last-child a")
	assert.Contains(t, b.text("#record"), markup)
	b.inspect("hostile-record")

	b.open("/groups")
	b.inspect("hostile-groups")
	b.follow("#groups tbody tr:first-child a")
	assert.Equal(t, markup, b.text("h1"))
	assert.Contains(t, b.text("#members"), markup)
	b.inspect("hostile-group")
	b.open("/groups")
	b.follow("#groups tbody tr:last-child a")
	assert.Regexp(t, `^\.\./a&id=b#.*\\u202ez+…$`, b.text("h1"))
	b.inspect("hostile-group-long")

	b.open("/transactions")
	assert.Contains(t, b.text("#transactions"), markup)
	b.inspect("hostile-transactions")
	for name, path := range map[string]string{
		"topics":   "/topics",
		"topic":    "/topics/" + longTopic,
		"settings": "/topics/" + longTopic + "/settings",
		"cost":     "/cost",
		"search":   "/topics/orders/records?from=time&at=" + strings.NewReplacer(" ", "+", "#", "").Replace(markup),
		"missing":  "/topics/%3Cimg%20src=x%20id=planted%3E",
	} {
		b.open(path)
		b.inspect("hostile-" + name)
	}
}

func TestEverythingCanBeDoneByKeyboard(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	broker := rig.Serve(t, securedFlags(t, "--http-auth", "--console-writes")...)
	k := connect(t, broker, asAdmin())
	b := newBrowser(t, "http://admin:"+password+"@"+broker.HTTP)

	b.open("/")
	assert.Equal(t, "User:admin", b.text(".user"))
	b.tabTo(`nav a[href="/topics"]`)
	b.enter()
	b.tabTo(`a[href="/new-topic"]`)
	b.enter()
	b.tabTo("[name=name]")
	b.press("my orders")
	b.enter()
	assert.Contains(t, b.text("#error"), "INVALID_TOPIC_EXCEPTION")
	b.inspect("new-topic")
	b.tabTo("[name=name]")
	b.press(kb.Home + strings.Repeat(kb.Delete, len("my ")))
	b.enter()
	require.Equal(t, "orders", b.text("h1"))

	b.tabTo(`a[href$="/produce"]`)
	b.enter()
	b.tabTo("[name=key]")
	b.press("k1" + kb.Tab + kb.Tab + `{"total":12}`)
	b.inspect("produce")
	b.tabTo("button")
	b.enter()
	assert.Contains(t, b.text("#record"), `k1 Value JSON, 12 B { "total": 12 }`)

	b.tabTo(`nav a[href="/topics"]`)
	b.enter()
	b.tabTo("[name=q]")
	b.press("ORD")
	b.enter()
	b.tabTo(`td a[href="/topics/orders"]`)
	b.enter()
	b.tabTo(`a[href$="/records"]`)
	b.enter()
	b.tabTo("summary")
	b.press(kb.Enter)
	assert.Equal(t, `k1 { "total": 12 }`, b.text("details[open] pre"))

	k.commit("billing", "orders", 1)
	b.open("/group?id=billing")
	b.tabTo("[type=checkbox]")
	b.press(" " + kb.Tab)
	b.enter()
	assert.Contains(t, b.text("main"), "The offsets have been reset")
	assert.Zero(t, k.committed("billing", "orders"))
	b.inspect("reset")

	// The script's requests are signed in too.
	b.open("/topics/orders/records?tail=on")
	k.produce(&kgo.Record{Topic: "orders", Value: []byte("later")})
	b.await("#records .value", `^later \{"total":12\}$`)
}

func TestATablesLagAndErrorAreShownAsText(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	broker := rig.Serve(t, "--wal=bucket")
	k := connect(t, broker)
	settings := map[string]*string{
		"automq.table.topic.enable":               new("true"),
		"automq.table.topic.commit.interval.ms":   new("1000"),
		"automq.table.topic.convert.value.type":   new("json"),
		"automq.table.topic.transform.value.type": new("flatten"),
	}
	_, err := kadm.NewClient(k.Client).CreateTopics(rig.Patient(t), 1, 1, settings, "orders", "payments")
	require.NoError(t, err)
	k.fill("payments", 3)
	k.produce(
		&kgo.Record{Topic: "orders", Value: []byte(`not JSON`)},
		&kgo.Record{Topic: "orders", Value: []byte(`{"<img src=x id=planted>": 1}`)},
		&kgo.Record{Topic: "orders", Value: []byte(`{"<img src=x id=planted>": {"does": "not fit"}}`)},
	)

	b := newBrowser(t, "http://"+broker.HTTP)
	b.open("/tables")
	b.await("#tables tbody", `default.orders behind for .*offset 2 .*<img src=x id=planted>.* json 1 .* ago 1 default.payments json 0 .* ago 0`)
	b.inspect("hostile-tables")
}

func TestAnEmptyBrokersPagesFillByThemselves(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	broker := rig.Serve(t)
	b := newBrowser(t, "http://"+broker.HTTP)
	for path, text := range map[string]string{
		"":             "Nothing is amiss",
		"topics":       "There are no topics",
		"groups":       "There are no groups",
		"transactions": "There are no open transactions",
		"tables":       "There are no tables",
		"cost":         "This store has no prices",
	} {
		b.open("/" + path)
		assert.Contains(t, b.text("main"), text)
		assert.Zero(t, b.count("form[method=post], a[href='/new-topic']"))
		b.inspect("empty-" + path)
	}

	k := connect(t, broker)
	k.create(1, "orders")
	b.open("/topics/orders/records")
	assert.Contains(t, b.text("main"), "No record was found")
	b.follow("#tail")
	k.fill("orders", 1)
	b.await("#records .value", `^\{"n":0\}$`)
	k.produce(&kgo.Record{Topic: "orders", Value: []byte(markup)})
	b.await("#records .position", `^0 : 1 0 : 0$`)
	assert.NotContains(t, b.text("main"), "Waiting for records")
	k.fill("orders", 2000)
	b.await("#records", `0 : 2001 .* offsets are skipped here`)
	b.inspect("tail")

	k.commit("billing", "orders", 2)
	b.open("/group?id=billing")
	assert.Equal(t, "2,000", b.text("#lag"))
	k.commit("billing", "orders", 1502)
	b.await("#lag", "^500$")
	rig.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, 1, b.count(".plot polyline")) })
	b.await("figcaption", "^Lag over time 500$")
	b.inspect("group")

	b.open("/topics/orders")
	b.await("#consumers table", `^Group Lag billing 500$`)
	assert.Regexp(t, `<title>[1-9][^<]* at `, webOf(broker).page(t, "/topics/orders").body, "the plot has a rate above zero")
	b.inspect("topic")

	b.open("/topics/orders/records?tail=on")
	broker.Kill()
	b.await("#stale", "This page is out of date")
}

func TestTheConsoleSaysWhyTheBrokerCannotStartOrUpload(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	store := rig.NewStore(t, rig.Fake)
	outage := store.Proxy.Add(faultproxy.Status(http.StatusServiceUnavailable, "SlowDown"))
	broker := rig.NewYarder(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), "--wal-file-age=100ms")
	require.NoError(t, broker.Launch())
	web := webOf(broker)
	web.await(t, "/", "starting the store has been failing")

	b := newBrowser(t, web.base)
	b.open("/")
	assert.Contains(t, b.text("main"), "Not ready")
	assert.Contains(t, b.text("#failures"), "SlowDown")
	b.inspect("starting")
	b.open("/topics")
	assert.Equal(t, "The broker is starting.", b.text("#error"))

	outage()
	require.NoError(t, broker.AwaitReady(t.Context()))
	store.Proxy.Add(faultproxy.Status(http.StatusServiceUnavailable, "SlowDown"))
	k := connect(t, broker)
	k.create(1, "orders")
	k.fill("orders", 3)
	web.await(t, "/", "bytes wait in the WAL")
	b.open("/")
	assert.Contains(t, b.text("main"), "Ready, with problems")
	b.inspect("failing-store")
	b.open("/topics/orders")
	assert.Contains(t, b.text("#places"), "WAL on the broker's disk")
	b.open("/topics/orders/records")
	assert.Equal(t, "0 : 2 0 : 1 0 : 0", b.text(".position"))
}

func TestTenThousandTopicsAreSearchedAndPagedByTheServer(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	broker := rig.Serve(t)
	k := connect(t, broker)
	var names []string
	var offsets kadm.Offsets
	for i := range 10_000 {
		names = append(names, fmt.Sprintf("topic-%04d", i))
		offsets.AddOffset(names[i], 0, 0, -1)
	}
	for some := range slices.Chunk(names, 1000) {
		k.create(3, some...)
	}
	k.fill("topic-7777", 100)
	require.NoError(t, k.admin.CommitAllOffsets(rig.Patient(t), "mirror", offsets))

	web := webOf(broker)
	for _, path := range []string{
		"/", "/topics", "/topics?sort=Size", "/topics?q=77", "/topics/topic-7777", "/topics/topic-7777/records",
		"/groups", "/group?id=mirror", "/cost",
	} {
		began := time.Now()
		size := len(web.page(t, path).body)
		t.Logf("%s: %d bytes in %s", path, size, time.Since(began))
		assert.Less(t, size, 100<<10, path)
	}
	web.await(t, "/topics?sort=Size", "Last 10 minutes topic-7777 3 100 ")

	b := newBrowser(t, web.base)
	b.open("/topics")
	assert.Equal(t, 50, b.count("#topics tbody tr"))
	b.follow("[rel=next]")
	assert.Contains(t, b.text(".pager"), "51–100 of 10,000")
	assert.Equal(t, "topic-0050", b.text("#topics tbody tr:first-child a"))
	b.follow(`th a[href*="Size"]`)
	assert.Equal(t, "topic-7777", b.text("#topics tbody tr:first-child a"))
	b.inspect("huge-topics")
	b.open("/topics?q=-999&page=99")
	assert.Equal(t, 10, b.count("#topics tbody tr"))
	b.open("/group?id=mirror")
	assert.Equal(t, "100", b.text("#lag"))
	b.inspect("huge-group")
}
