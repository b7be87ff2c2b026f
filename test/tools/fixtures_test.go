package tools_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/verify"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var isolationLevels = []string{"read_uncommitted", "read_committed"}

func fixture(form string, path ...string) string {
	return filepath.Join(servers.Root(), "internal/storage/segment/testdata/aiven-1.1.1", form, filepath.Join(path...))
}

// copyOfFixture returns a bucket's directory, and a function that finds an object of the segment that begins at an offset.
func copyOfFixture(t *testing.T, form string) (root string, object func(offset int, suffix string) string) {
	root = t.TempDir()
	require.NoError(t, os.CopyFS(root, os.DirFS(fixture(form, "bucket"))))
	return root, func(offset int, suffix string) string {
		paths, _ := filepath.Glob(fmt.Sprintf("%s/*/*/0/%020d-*.%s", root, offset, suffix))
		require.Len(t, paths, 1)
		return paths[0]
	}
}

type record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           headers
}

// headers are a map in the fixtures, and a list from cat.
type headers map[string][]byte

func (h *headers) UnmarshalJSON(data []byte) error {
	*h = headers{}
	var list []kgo.RecordHeader
	if json.Unmarshal(data, &list) != nil {
		return json.Unmarshal(data, (*map[string][]byte)(h))
	}
	for _, header := range list {
		(*h)[header.Key] = header.Value
	}
	return nil
}

func records(t *testing.T, lines string) (all []record) {
	decoder := json.NewDecoder(strings.NewReader(lines))
	for decoder.More() {
		var r record
		require.NoError(t, decoder.Decode(&r))
		all = append(all, r)
	}
	return all
}

func cat(t *testing.T, status int, line string) []record {
	stdout, _ := rig.Output(t, status, command("cat --json", line))
	return records(t, stdout)
}

func TestCatGivesWhatKafkaGaveOfAivensBuckets(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"plain", "compressed"} {
		store := "--store " + fixture(form, "bucket")
		for _, level := range isolationLevels {
			lines, err := os.ReadFile(fixture(form, level+".jsonl"))
			require.NoError(t, err)
			want := records(t, string(lines))
			line := "orders.eu-1 --isolation-level " + level + " " + store
			require.Greater(t, len(want), 50)
			assert.Equal(t, want, cat(t, 0, line))
			assert.Equal(t, want[30:33], cat(t, 0, fmt.Sprint(line, " -n 3 -o ", want[30].Offset)))

			since := cat(t, 0, fmt.Sprint(line, " --since ", want[40].Timestamp))
			assert.Equal(t, want[40].Timestamp, since[0].Timestamp)
			assert.Equal(t, want, append(cat(t, 0, fmt.Sprint(line, " --until ", want[40].Timestamp)), since...))
		}

		assert.Regexp(t, `^0\t0\t\S+Z\tplain-0-0\t\{"kind":.*\ttrace=\\x00\\xff\\x00\n0\t1\t\S+\t\\N\t.*crème`,
			yarder(t, 0, "cat orders.eu-1", store))
		assert.Regexp(t, `orders.eu-1 +0 +7 +0 +116 `, yarder(t, 0, "ls", store))
		assert.Regexp(t, `Read 7 segments.*: 0 problems`, yarder(t, 0, "verify", store))
		assert.Contains(t, yarder(t, 0, "__complete cat", store, "ord"), "orders.eu-1\n")
		assert.Contains(t, yarder(t, 1, "cat orders", store), `no segment of a topic named "orders"`)
	}

	for _, name := range []string{"doctor", "ls", "cat x", "verify", "audit", "gc", "rewrap", "serve --attach"} {
		assert.Contains(t, yarder(t, 2, name), "--store URL or --kafka-config FILE")
		assert.Contains(t, yarder(t, 0, name, "--help"), "Examples:")
	}
}

func TestVerifyNamesEachDamagedObjectAndCatStopsThere(t *testing.T) {
	t.Parallel()
	damage := map[string]func(path string, data []byte) error{
		"removed": func(path string, _ []byte) error { return os.Remove(path) },
		"cut":     func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2], 0o600) },
		"changed": func(path string, data []byte) error {
			data[len(data)/3] ^= 0x80
			return os.WriteFile(path, data, 0o600)
		},
	}
	for _, form := range []string{"plain", "compressed"} {
		whole := cat(t, 0, "orders.eu-1 --store "+fixture(form, "bucket"))
		for how, spoil := range damage {
			for _, suffix := range []string{"log", "indexes", "rsm-manifest"} {
				root, object := copyOfFixture(t, form)
				path := object(25, suffix)
				data, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, spoil(path, data))

				var named []string
				for _, p := range reported[verify.Result](t, 1, "verify --store", root).Problems {
					if p.Kind != "gap" {
						named = append(named, filepath.Join(root, p.Object))
					}
				}
				assert.Equal(t, []string{path}, named, "%s %s %s", form, suffix, how)

				if suffix != "indexes" {
					got := cat(t, 1, "orders.eu-1 --store "+root)
					assert.Equal(t, whole[:len(got)], got)
				}
			}
		}
	}
}

func TestAttachFollowsABucketAndNeverWritesToIt(t *testing.T) {
	t.Parallel()
	// At first the bucket holds only the first segment.
	store := rig.NewStore(t, rig.Seaweed)
	later := map[string][]byte{}
	for key, data := range files(t, fixture("plain", "bucket")) {
		if strings.Contains(key, "/00000000000000000000-") {
			put(t, store, key, data)
		} else {
			later[key] = data
		}
	}

	broker := rig.Serve(t, "--attach", "--attach-interval=100ms", "--store", store.StoreURL(store.Proxy.URL, "tiered"))
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.ConsumerGroup("backfill"), kgo.ConsumeTopics("orders.eu-1"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(t, err)
	defer client.Close()

	want := cat(t, 0, "orders.eu-1 --isolation-level read_committed --store "+fixture("plain", "bucket"))
	for got := 0; got < len(want); {
		fetches := client.PollFetches(rig.Patient(t))
		require.NotEmpty(t, fetches.Records(), fetches.Err())
		for r := range fetches.RecordsAll() {
			require.Equal(t, want[got].Offset, r.Offset)
			require.Equal(t, want[got].Value, r.Value)
			got++
		}

		// After the first fetch the other segments arrive, with their manifests last, as Kafka would send them.
		for _, suffix := range []string{".log", ".indexes", "-manifest"} {
			for _, key := range slices.Sorted(maps.Keys(later)) {
				if strings.HasSuffix(key, suffix) {
					put(t, store, key, later[key])
				}
			}
		}
		clear(later)
	}

	require.NoError(t, client.CommitUncommittedOffsets(rig.Patient(t)))
	assert.Error(t, client.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "orders.eu-1"}).FirstErr())
	admin := kadm.NewClient(client)
	_, err = admin.DeleteTopic(rig.Patient(t), "orders.eu-1")
	assert.Error(t, err)

	broker.Stop(rig.Patience)
	require.NoError(t, broker.Start(t.Context()))
	offsets, err := admin.FetchOffsets(rig.Patient(t), "backfill")
	require.NoError(t, err)
	assert.Greater(t, offsets["orders.eu-1"][0].At, want[len(want)-1].Offset)
	assert.Equal(t, store.Proxy.Seen(), store.Proxy.Seen(faultproxy.Is(faultproxy.Get, faultproxy.Head, faultproxy.List)))
}
