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
	_ "github.com/yarder-project/yarder/test/seeded"
	"github.com/yarder-project/yarder/test/tiered"
)

var quiet = slog.New(slog.DiscardHandler)

func read(ctx context.Context, t require.TestingT, timeline *archive.Timeline, from, size int64, committed bool) (values []string) {
	for run := (archive.Run{Next: from}); run.Next < timeline.Limit(committed); {
		var err error
		run, err = timeline.Read(ctx, run.Next, size, committed)
		require.NoError(t, err)
		for _, b := range run.Batches {
			if !b.Control() && !run.Aborted(b) {
				require.NoError(t, b.Records(func(r batch.Record) error {
					values = append(values, string(r.Value))
					return nil
				}))
			}
		}
	}
	return values
}

func expected(l *tiered.Log, from int64, committed bool) (values []string) {
	aborted, open := l.Transactions(l.End())
	for offset := from; offset < l.End(); offset++ {
		e := l.Entries[offset]
		if committed && slices.ContainsFunc(open, func(a batch.AbortedTransaction) bool { return a.First <= offset }) {
			break
		} else if e.Value != "" && (!committed || !slices.ContainsFunc(aborted, func(a batch.AbortedTransaction) bool {
			return a.Producer == e.Producer && a.First <= offset && offset < a.Last
		})) {
			values = append(values, e.Value)
		}
	}
	return values
}

func TestATimelineIsTheNewestLeadersLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bucket, l, copied := storetest.NewMemory(), tiered.NewLog("orders"), int64(0)
		engine := upload.New(bucket, upload.Options{})
		defer engine.Close()
		tier := func(to int64) {
			// A new leader's segments begin elsewhere than the old one's.
			_, err := l.Tier(t.Context(), segment.NewWriter(engine, segment.Format{}, nil), "p/", max(0, copied-rapid.Int64Range(0, 3).Draw(t, "overlap")), to)
			require.NoError(t, err)
			copied = to
		}
		for range rapid.IntRange(0, 60).Draw(t, "steps") {
			switch step := rapid.IntRange(0, 11).Draw(t, "step"); {
			case step < 6:
				l.Append(int64(step%3 - 1))
			case step < 8:
				l.Entries = append(l.Entries, tiered.Entry{Producer: int64(step % 2), Commit: rapid.Bool().Draw(t, "commit")})
			case step < 11 && copied < l.End():
				tier(rapid.Int64Range(copied+1, l.End()).Draw(t, "to"))
			default:
				l.Elect(max(0, l.End()-rapid.Int64Range(0, 8).Draw(t, "lost")))
				copied = min(copied, l.End())
			}
		}
		l.Append(tiered.None)
		tier(l.End())

		a := archive.Open(bucket, "p/", segment.ReaderOptions{}, quiet)
		defer a.Close()
		topics, err := a.Survey(t.Context())
		require.NoError(t, err)
		timeline, err := a.Timeline(t.Context(), topics[0].Partitions[0])
		require.NoError(t, err)
		from, size := rapid.Int64Range(0, l.End()-1).Draw(t, "from"), rapid.Int64Range(1, 1000).Draw(t, "size")
		for _, committed := range []bool{false, true} {
			assert.Equal(t, expected(l, from, committed), read(t.Context(), t, timeline, from, size, committed), "committed: %v", committed)
		}
		if l.Entries[from].Value != "" {
			mark, err := timeline.FirstSince(t.Context(), tiered.Epoch+from)
			require.NoError(t, err)
			assert.Equal(t, from, mark.Offset)
		}
		verdict, err := a.Verify(t.Context(), topics, 2)
		require.NoError(t, err)
		assert.Empty(t, verdict.Problems)
	})
}

func FuzzLocate(f *testing.F) {
	f.Add("p/more/orders-AAAAAAAAAAAAAAAAAAAABw/3/00000000000000000005-AAAAAAAAAAAAAAAAAAAACA.log")
	f.Add("p/.log")
	a := &archive.Archive{Prefix: "p/"}
	f.Fuzz(func(t *testing.T, key string) {
		if place, suffix, ok := a.Locate(key); ok {
			assert.Equal(t, key, place.String()+"."+suffix)
		}
	})
}
