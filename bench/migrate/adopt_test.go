package migrate_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tiered"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	historyTopic         = "history"
	segmentsPerPartition = 100
	// historyBatchSize is the default batch.size of Kafka's producer. A segment's indexes have an entry for each batch.
	historyBatchSize = 16 << 10
)

// The columns and the rows of BenchmarkAdopt's table.
const (
	largeHistory = "Ten times the bytes"
	smallHistory = "The smaller history"

	historySize   = "Tiered, MB"
	adoptionTime  = "Adopting 600 segments, s"
	adoptionReads = "Requests to the source's bucket"
	logReads      = "Of those, downloads of a .log object"
)

// A history is a bucket of tiered segments.
type history struct {
	name    string
	store   *rig.Store
	records int64
	// kafkaConfig is the path of a server.properties that names the bucket.
	kafkaConfig string
}

// BenchmarkAdopt adopts two histories in turn, which have as many segments, and one ten times the bytes of the other.
func BenchmarkAdopt(b *testing.B) {
	batches := max(1, int64(*megabytes)*1e6/2/10/(partitions*segmentsPerPartition*historyBatchSize))
	histories := []history{newHistory(b, largeHistory, 10*batches), newHistory(b, smallHistory, batches)}

	var table figures.Table
	for range *runs {
		for _, h := range histories {
			b.Run(h.name, func(b *testing.B) { h.adopt(b, &table) })
		}
	}
	if !b.Failed() {
		// Two equal times differ by noise, for which the target leaves a tenth.
		table.Print(os.Stdout, map[string]figures.Target{adoptionTime: {Against: smallHistory, AtMost: 1.1}})
	}
}

func newHistory(b *testing.B, name string, batchesPerSegment int64) history {
	h := history{name: name, store: rig.NewStore(b, rig.Fake), kafkaConfig: filepath.Join(b.TempDir(), "server.properties")}
	h.store.Proxy.Add(faultproxy.Delay(storeDelays.Get))

	log := tiered.NewLog(historyTopic)
	value := string(workload.Value(0, historyBatchSize))
	for range segmentsPerPartition * batchesPerSegment {
		log.Entries = append(log.Entries, tiered.Entry{Value: value, Producer: tiered.None})
	}
	for partition := range int32(partitions) {
		log.Partition = partition
		h.tier(b, log, batchesPerSegment)
		h.records += log.End()
	}

	var settings strings.Builder
	for key, value := range servers.Tiering(h.store.Settings(b)) {
		fmt.Fprintf(&settings, "%s=%s\n", key, value)
	}
	require.NoError(b, os.WriteFile(h.kafkaConfig, []byte(settings.String()), 0o600))
	return h
}

// tier writes a partition's segments as the plugin does, but faster than Kafka would hand them over.
func (h history) tier(b *testing.B, log *tiered.Log, batchesPerSegment int64) {
	memory := storetest.NewMemory()
	engine := upload.New(memory, upload.Options{})
	for from := int64(0); from < log.End(); from += batchesPerSegment {
		_, err := log.Tier(b.Context(), segment.NewWriter(engine, segment.Format{}, nil), "", from, from+batchesPerSegment)
		require.NoError(b, err)
	}
	engine.Close()

	for key, data := range memory.Objects() {
		_, err := h.store.Client.PutObject(b.Context(), &s3.PutObjectInput{Bucket: &h.store.Name, Key: &key, Body: bytes.NewReader(data)})
		require.NoError(b, err)
	}
}

// adopt times a new broker from before the command until it has every offset.
func (h history) adopt(b *testing.B, table *figures.Table) {
	broker := rig.Serve(b, "--store", startBucket(b))
	earlier := len(h.store.Proxy.Seen())
	downloads := faultproxy.All(faultproxy.Is(faultproxy.Get), faultproxy.KeyHas(".log"))
	earlierDownloads := len(h.store.Proxy.Seen(downloads))

	started := time.Now()
	migrate(b, broker.Address, "start", "--kafka-config", h.kafkaConfig, "--topics", historyTopic)
	awaitRecords(b, broker.Address, historyTopic, h.records)
	elapsed := time.Since(started)

	downloaded := len(h.store.Proxy.Seen(downloads)) - earlierDownloads
	table.Add(h.name, historySize, float64(h.records)*historyBatchSize/1e6)
	table.Add(h.name, adoptionTime, elapsed.Seconds())
	table.Add(h.name, adoptionReads, float64(len(h.store.Proxy.Seen())-earlier))
	table.Add(h.name, logReads, float64(downloaded))
	assert.Zero(b, downloaded, logReads)

	// What was adopted can be read.
	fetches := connect(b, broker.Address, kgo.ConsumeTopics(historyTopic)).PollRecords(rig.Patient(b), 1)
	require.NoError(b, fetches.Err())
	assert.Equal(b, workload.Value(0, historyBatchSize), fetches.Records()[0].Value)
}
