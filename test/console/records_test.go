package console_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

// browseAll follows a search to its end, and returns its records' positions and how many pages it had.
func browseAll(t *testing.T, web webClient, path string) (positions []string, pages int) {
	for ; path != ""; pages++ {
		require.Less(t, pages, 100, "the search does not end")
		page := web.page(t, path)
		require.NotContains(t, page.body, "Cannot read")
		positions = append(positions, page.positions()...)
		path = page.next()
	}
	return positions, pages
}

func reversed(list []string) []string {
	list = slices.Clone(list)
	slices.Reverse(list)
	return list
}

func TestRecordsAreFoundByOffsetTimeKeyAndText(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--retention-ms=-1")
	k := connect(t, broker)
	k.create(4, "orders")
	start := time.Date(2026, 1, 31, 14, 0, 0, 0, time.UTC)
	var records []*kgo.Record
	var all []string
	for i := range 180 {
		records = append(records, &kgo.Record{
			Topic: "orders", Partition: int32(i % 3), Timestamp: start.Add(time.Duration(i) * time.Second),
			Key: fmt.Append(nil, "key-", i%100), Value: fmt.Appendf(nil, "value-%03d", i),
		})
		all = append(all, fmt.Sprint(i%3, " : ", i/3))
	}
	k.produce(records...)

	web := webOf(broker)
	for query, want := range map[string][]string{
		"":                                reversed(all),
		"from=oldest":                     all,
		"from=offset&at=58":               all[174:],
		"from=offset&at=58&partition=1":   {"1 : 58", "1 : 59"},
		"from=offset&at=59&partition=1-3": {"1 : 59", "2 : 59"},
		"from=offset&at=60":               nil,
		"from=time&at=2026-01-31+14:02":   all[120:],
		"from=time&at=1s":                 nil,
		"key=key-7":                       {all[107], all[7]},
		"key=key-7&text=107":              {all[107]},
		"text=value-0":                    reversed(all[:100]),
		"text=value-0&from=oldest":        all[:100],
	} {
		got, _ := browseAll(t, web, "/topics/orders/records?"+query)
		assert.Equal(t, want, got, query)
	}

	for query, want := range map[string]string{
		"partition=4":        "Give a partition from 0 to 3",
		"partition=-1":       "Give a partition from 0 to 3",
		"from=offset&at=-5":  "An offset is a whole number",
		"from=time&at=later": "A time is such as",
		"from=middle":        "A place in a log is",
		"cursor=0":           "is not a list such as",
		"tail=on&since=x":    "is not a list such as",
	} {
		r := web.get(t, "/topics/orders/records?"+query)
		assert.Equal(t, http.StatusBadRequest, r.status, query)
		assert.Contains(t, r.text(), want)
	}
	assert.Contains(t, web.page(t, "/topics/orders/records/2/1").text(), "value-005")
	assert.Equal(t, http.StatusNotFound, web.get(t, "/topics/orders/records/2/60").status)
}

func TestASearchOfLargeRecordsIsBoundedAndMissesNone(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	k := connect(t, broker, kgo.ProducerBatchMaxBytes(16<<20))
	// Each of 100 partitions gets a hundredth of a search's bytes, which is less than three of these records.
	k.create(101, "wide")
	var records []*kgo.Record
	var large []string
	for i := range 12 {
		records = append(records, &kgo.Record{Topic: "wide", Value: append(bytes.Repeat([]byte("a"), 250_000), "needle"...)})
		large = append(large, fmt.Sprint("0 : ", i))
	}
	for partition := range int32(100) {
		records = append(records, &kgo.Record{Topic: "wide", Partition: partition + 1, Value: []byte("small")})
	}
	k.produce(records...)

	web := webOf(broker)
	for from, want := range map[string][]string{"oldest": large, "newest": reversed(large)} {
		got, pages := browseAll(t, web, "/topics/wide/records?text=needle&from="+from)
		assert.Equal(t, want, got, from)
		assert.Greater(t, pages, 1, from)
	}
	page := web.page(t, "/topics/wide/records?from=oldest")
	assert.Contains(t, page.text(), "These are from partitions 0 to 99")
	assert.Less(t, len(page.body), 100<<10)
	assert.Equal(t, []string{"100 : 0"}, web.page(t, "/topics/wide/records?partition=100").positions())
	assert.Equal(t, http.StatusBadRequest, web.get(t, "/topics/wide/records?partition=0-100").status)
	assert.Contains(t, web.page(t, "/topics/wide/records/0/3").body, "needle")

	// This one is small until it is decompressed.
	k.create(1, "bomb")
	k.produce(&kgo.Record{Topic: "bomb", Value: make([]byte, 10<<20)}, &kgo.Record{Topic: "bomb", Value: []byte("after")})
	assert.Regexp(t, `0 : 1 null after .* 0 : 0 10 MiB, too large to show`, web.page(t, "/topics/bomb/records").text())
}

func TestAbortedAndHangingTransactionsAreMarked(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	k := connect(t, broker, kgo.TransactionalID("ledger-writer"), kgo.TransactionTimeout(10*time.Minute))
	k.create(1, "ledger")
	for _, value := range []string{"kept", "dropped", "pending"} {
		require.NoError(t, k.BeginTransaction())
		k.produce(&kgo.Record{Topic: "ledger", Value: []byte(value)})
		if value != "pending" {
			require.NoError(t, k.EndTransaction(rig.Patient(t), value == "kept"))
		}
	}
	connect(t, broker).fill("ledger", 2)

	web := webOf(broker)
	text := web.page(t, "/topics/ledger/records?from=oldest").text()
	assert.Regexp(t, `0 : 0 null kept .* 0 : 2 null aborted dropped .* 0 : 4 null not yet stable pending .* 0 : 5 key-0 \{`, text)
	assert.Regexp(t, `ledger-writer (hanging )?\d+ ledger [^k]* 10 min 3 `, web.page(t, "/transactions").text())

	require.NoError(t, k.EndTransaction(rig.Patient(t), kgo.TryCommit))
	assert.Contains(t, web.page(t, "/transactions").text(), "There are no open transactions")
}

func TestPackedAndCompactedRecordsAreReadAndAFailingStoreIsNamed(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	broker := rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), "--wal-file-age=100ms", "--roll-age=1s")
	k := connect(t, broker)
	settings := map[string]*string{"cleanup.policy": kadm.StringPtr("compact"), "max.compaction.lag.ms": kadm.StringPtr("1")}
	_, err := k.admin.CreateTopic(rig.Patient(t), 1, 1, settings, "prices")
	require.NoError(t, err)
	k.fill("prices", 2)
	for range 3 {
		k.produce(slices.Collect(func(yield func(*kgo.Record) bool) {
			for range 100 {
				yield(&kgo.Record{Topic: "prices", Key: []byte("busy"), Value: []byte("x")})
			}
		})...)
	}

	web := webOf(broker)
	want := []string{"0 : 0", "0 : 1", "0 : 301"}
	rig.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, want, web.page(t, "/topics/prices/records?from=oldest").positions())
	})
	got, _ := browseAll(t, web, "/topics/prices/records")
	assert.Equal(t, reversed(want), got)
	assert.Contains(t, web.page(t, "/topics/prices").text(), "Packs in the bucket")
	assert.Regexp(t, `write [1-9]\d* \$5\.00 .* Packs in the bucket .* prices \d`, web.page(t, "/cost").text())
	assert.Regexp(t, `cleanup.policy compact this topic .* retention.ms 604800000 7 d default`, web.page(t, "/topics/prices/settings").text())

	// A restart empties the caches.
	broker.Kill()
	require.NoError(t, broker.Start(t.Context()))
	store.Proxy.Add(faultproxy.When(faultproxy.KeyHas("packs/"), faultproxy.Status(http.StatusForbidden, "AccessDenied")))
	assert.Regexp(t, "Cannot read partition 0: .*AccessDenied", web.page(t, "/topics/prices/records").text())
}

func TestAnAttachedBucketIsShownAndTakesNoRecord(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	require.NoError(t, os.CopyFS(bucket, os.DirFS("../../internal/storage/segment/testdata/aiven-1.1.1/plain/bucket/tiered")))
	broker := rig.Serve(t, "--attach", "--store", bucket, "--console-writes")
	web := webOf(broker)
	const topic = "orders.eu-1"

	assert.Contains(t, web.page(t, "/").text(), "This broker only reads")
	assert.Regexp(t, topic+` \d+ [1-9]`, web.page(t, "/topics").text())
	for _, path := range []string{"/topics/" + topic, "/topics/" + topic + "/settings", "/transactions", "/cost"} {
		assert.NotContains(t, web.page(t, path).text(), "Cannot read")
	}
	forward, _ := browseAll(t, web, "/topics/"+topic+"/records?from=oldest")
	backward, _ := browseAll(t, web, "/topics/"+topic+"/records")
	require.NotEmpty(t, forward)
	assert.ElementsMatch(t, forward, backward)

	refused := web.post(t, "/topics/"+topic+"/produce", nil)
	assert.Equal(t, http.StatusForbidden, refused.status)
	assert.Contains(t, refused.text(), "read-only")
}
