package archive_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tools/verify"
	_ "github.com/yarder-project/yarder/test/seeded"
	"github.com/yarder-project/yarder/test/tiered"
)

var quiet = slog.New(slog.DiscardHandler)

// readValues returns the values that a consumer gets from an offset to the end, in reads of size bytes.
func readValues(ctx context.Context, t require.TestingT, timeline *archive.Timeline, from, size int64, committed bool) []string {
	var values []string
	for next := from; next < timeline.Limit(committed); {
		run, err := timeline.Read(ctx, next, size, committed)
		require.NoError(t, err)
		for _, b := range run.Batches {
			if b.Control() || run.Aborted(b) {
				continue
			}
			require.NoError(t, b.Records(func(r batch.Record) error {
				values = append(values, string(r.Value))
				return nil
			}))
		}
		next = run.Next
	}
	return values
}

// expectedValues returns the same from the model of the leader's log.
func expectedValues(log *tiered.Log, from int64, committed bool) []string {
	var values []string
	aborted, open := log.Transactions(log.End())
	for offset := from; offset < log.End(); offset++ {
		entry := log.Entries[offset]
		unstable := slices.ContainsFunc(open, func(a batch.AbortedTransaction) bool { return a.First <= offset })
		isAborted := slices.ContainsFunc(aborted, func(a batch.AbortedTransaction) bool {
			return a.Producer == entry.Producer && a.First <= offset && offset < a.Last
		})
		if committed && unstable {
			break
		}
		if entry.Value == "" || committed && isAborted {
			continue
		}
		values = append(values, entry.Value)
	}
	return values
}

// tierRandomHistory appends records, ends transactions, tiers segments and holds unclean elections, and then tiers the rest.
func tierRandomHistory(t *rapid.T, engine *upload.Engine) *tiered.Log {
	log := tiered.NewLog("orders")
	var copied int64
	tier := func(to int64) {
		// A new leader's segments begin elsewhere than the old one's.
		from := max(0, copied-rapid.Int64Range(0, 3).Draw(t, "overlap"))
		_, err := log.Tier(t.Context(), segment.NewWriter(engine, segment.Format{}, nil), "p/", from, to)
		require.NoError(t, err)
		copied = to
	}
	for range rapid.IntRange(0, 60).Draw(t, "steps") {
		step := rapid.IntRange(0, 11).Draw(t, "step")
		switch {
		case step < 6:
			log.Append(int64(step%3 - 1))
		case step < 8:
			log.Entries = append(log.Entries, tiered.Entry{Producer: int64(step % 2), Commit: rapid.Bool().Draw(t, "commit")})
		case step < 11 && copied < log.End():
			tier(rapid.Int64Range(copied+1, log.End()).Draw(t, "to"))
		default:
			log.Elect(max(0, log.End()-rapid.Int64Range(0, 8).Draw(t, "lost")))
			copied = min(copied, log.End())
		}
	}
	log.Append(tiered.None)
	tier(log.End())
	return log
}

func TestATimelineIsTheNewestLeadersLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bucket := storetest.NewMemory()
		engine := upload.New(bucket, upload.Options{})
		defer engine.Close()
		log := tierRandomHistory(t, engine)

		a := archive.Open(bucket, "p/", segment.ReaderOptions{}, quiet)
		defer a.Close()
		segments, err := a.Select(t.Context())
		require.NoError(t, err)
		require.NoError(t, a.Describe(t.Context(), segments))
		topics := archive.Topics(segments)
		timeline, err := a.Timeline(t.Context(), topics[0].Partitions[0])
		require.NoError(t, err)

		from := rapid.Int64Range(0, log.End()-1).Draw(t, "from")
		size := rapid.Int64Range(1, 1000).Draw(t, "size")
		for _, committed := range []bool{false, true} {
			got := readValues(t.Context(), t, timeline, from, size, committed)
			assert.Equal(t, expectedValues(log, from, committed), got, "committed: %v", committed)
		}
		if log.Entries[from].Value != "" {
			found, err := timeline.FirstSince(t.Context(), tiered.Epoch+from)
			require.NoError(t, err)
			assert.Equal(t, from, found.Offset)
		}

		result, err := verify.Run(t.Context(), a, topics, nil, 2)
		require.NoError(t, err)
		assert.Empty(t, result.Problems)
	})
}

func FuzzLocate(f *testing.F) {
	f.Add("p/more/orders-AAAAAAAAAAAAAAAAAAAABw/3/00000000000000000005-AAAAAAAAAAAAAAAAAAAACA.log")
	f.Add("p/.log")
	a := &archive.Archive{Prefix: "p/"}
	f.Fuzz(func(t *testing.T, key string) {
		if id, suffix, ok := a.ParseKey(key); ok {
			assert.Equal(t, key, id.String()+"."+suffix)
		}
	})
}
