package ownership

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func requireRefused(t *testing.T, err error) {
	t.Helper()
	require.True(t, IsRefusal(err), "%v", err)
	require.ErrorContains(t, err, "yarder restore")
}

func TestAnIdleCatalogWritesNothingAndABusyOneKeepsFewNotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		owner := running(t, bucket)
		for range 20 {
			owner.change()
			time.Sleep(Period)
		}
		time.Sleep(2 * Period)
		assert.Len(t, bucket.Objects(), 3, "the cluster file and two tokens")

		puts := len(bucket.Calls("Put"))
		time.Sleep(50 * Period)
		assert.Len(t, bucket.Calls("Put"), puts)
	})
}

func TestABackupIsRefusedOnceTheOwnerHasChanged(t *testing.T) {
	endings := map[string]func(*broker){
		"stopped at once": (*broker).stop,
		"killed a period later": func(b *broker) {
			time.Sleep(Period)
			synctest.Wait()
			b.kill()
		},
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				owner := running(t, storetest.NewMemory())
				time.Sleep(Period / 2)
				backup := owner.clone()
				owner.change()
				end(owner)

				requireRefused(t, backup.start())
				require.NoError(t, owner.start())
				require.NoError(t, owner.guard.MayDelete(t.Context()))
			})
		})
	}
}

func TestACloneOfAnIdleOwnerIsFoundOutBeforeItMayDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner := running(t, storetest.NewMemory())
		time.Sleep(Period / 2)
		clone := owner.clone()
		require.NoError(t, clone.start(), "it cannot be told from a failover yet")

		requireRefused(t, clone.guard.MayDelete(t.Context()))
		_, err := clone.catalog.Topics(t.Context())
		requireRefused(t, err)
		time.Sleep(2 * Silence)
		require.NoError(t, owner.guard.MayDelete(t.Context()))
	})
}

func TestACloneOfAStoppedOwnerCountsAsAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner := running(t, storetest.NewMemory())
		owner.stop()
		clone := owner.clone()
		started := time.Now()
		require.NoError(t, clone.start())
		assert.Zero(t, time.Since(started), "the start does not wait")

		require.NoError(t, clone.guard.MayDelete(t.Context()))
		assert.GreaterOrEqual(t, time.Since(started), Silence)
		requireRefused(t, owner.start())
	})
}

func TestSilenceCountsOnlyOnceTheChallengeIsInTheBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		owner := running(t, bucket)
		time.Sleep(Period / 2)
		until := time.Now().Add(3 * Silence)
		bucket.SetFault(func(_ context.Context, c storetest.Call, do func() error) error {
			if strings.Contains(c.Key, ".challenge.") && time.Now().Before(until) {
				return store.Errorf(store.Transient, "not now")
			}
			return do()
		})
		clone := owner.clone()
		require.NoError(t, clone.start())
		requireRefused(t, clone.guard.MayDelete(t.Context()))
	})
}

func TestATokenThatLandsLateHidesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		owner := running(t, bucket)
		time.Sleep(Period / 2)
		backup := owner.clone()
		early := bucket.Objects()
		for range 4 {
			owner.change()
			time.Sleep(Period)
		}
		for key, data := range early {
			bucket.Set(key, data)
		}
		require.NoError(t, owner.guard.MayDelete(t.Context()))
		owner.kill()
		requireRefused(t, backup.start())
	})
}

func TestATokenThatWasDrawnBeforeACrashIsWrittenAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		owner := running(t, bucket)
		time.Sleep(Period / 2)
		backup := owner.clone()
		bucket.SetFault(func(_ context.Context, c storetest.Call, do func() error) error {
			if isTokenPut(c) {
				return store.Errorf(store.Permanent, "not now")
			}
			return do()
		})
		for range 5 {
			owner.change()
			time.Sleep(Period)
		}
		owner.kill()
		o, err := owner.catalog.Ownership(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 2, o.Token.Number, "no token is drawn while the last is not in the bucket")

		bucket.SetFault(nil)
		require.NoError(t, owner.start())
		synctest.Wait()
		requireRefused(t, backup.start())
	})
}

func TestABucketThatCannotBeReadStopsDeletesAndNotServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		owner := running(t, bucket)
		bucket.SetFault(func(context.Context, storetest.Call, func() error) error { return store.Errorf(store.Denied, "no") })
		time.Sleep(3 * Silence)
		owner.change()
		err := owner.guard.MayDelete(t.Context())
		require.Error(t, err)
		assert.False(t, IsRefusal(err))
	})
}

func TestServingResumesWhenTheClusterFileIsPutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		owner := running(t, bucket)
		file := bucket.Objects()[ClusterFileKey]
		require.NoError(t, bucket.Delete(t.Context(), ClusterFileKey))
		time.Sleep(2 * Period)
		require.ErrorContains(t, owner.catalog.Suspended(), "has no cluster.json")

		bucket.Set(ClusterFileKey, file)
		time.Sleep(2 * Period)
		owner.change()
	})
}

// slowly delays each request by a seeded time, before and after it takes effect.
func slowly(seed uint64, most time.Duration) storetest.Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	pause := func() {
		mu.Lock()
		d := time.Duration(random.Int64N(int64(most)))
		mu.Unlock()
		time.Sleep(d)
	}
	return func(_ context.Context, _ storetest.Call, do func() error) error {
		pause()
		defer pause()
		return do()
	}
}

func TestOfNewClustersOnOnePrefixExactlyOneStarts(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			memory := storetest.NewMemory()
			memory.SetFault(slowly(seed, 200*time.Millisecond))
			bucket := NewBucket(memory, quiet)
			var winners atomic.Int32
			var claims sync.WaitGroup
			for i := range 3 {
				claims.Go(func() {
					own := ClusterFile{Cluster: fmt.Sprint("cluster", i), Incarnation: fmt.Sprint("incarnation", i)}
					assert.NoError(t, bucket.claim(t.Context(), own))
					file, err := bucket.ReadClusterFile(t.Context())
					if assert.NoError(t, err) && file.Cluster == own.Cluster {
						winners.Add(1)
					}
				})
			}
			claims.Wait()
			require.EqualValues(t, 1, winners.Load(), "seed %d", seed)
		})
	}
}

func TestTheClaimOfADeadBrokerIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		bucket.Set(newNote("dead", claimNote).key(), []byte("claim\n"))
		require.NoError(t, newBroker(t, bucket).start())
	})
}

// Brokers of one cluster share a catalog, and must never take each other's tokens for a stranger's.
func TestBrokersOfOneCatalogNeverRefuseEachOtherAndAlwaysFindAClone(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			bucket := storetest.NewMemory()
			bucket.SetFault(slowly(seed, 300*time.Millisecond))
			first := running(t, bucket)
			for range 3 {
				peer := &broker{t: t, catalog: first.catalog, bucket: bucket}
				require.NoError(t, peer.start())
				defer peer.kill()
			}
			const periods = 15
			puts := len(bucket.Calls("Put"))
			for range periods * 2 {
				first.change()
				time.Sleep(Period / 2)
			}
			assert.Less(t, len(bucket.Calls("Put"))-puts, 3*periods, "seed %d", seed)

			time.Sleep(time.Duration(seed) * Period)
			clone := first.clone()
			err := clone.start()
			if err == nil {
				err = clone.guard.MayDelete(t.Context())
			}
			requireRefused(t, err)
			require.NoError(t, first.guard.MayDelete(t.Context()), "seed %d", seed)
		})
	}
}

// withoutTokens returns a catalog that has a bucket, as a release without tokens leaves them.
func withoutTokens(t *testing.T, bucket *storetest.Memory) *broker {
	b := newBroker(t, bucket)
	identity, err := b.catalog.Identity(t.Context())
	require.NoError(t, err)
	require.NoError(t, b.catalog.SetClaimed(t.Context(), identity))
	file := ClusterFile{Cluster: identity.Cluster, Incarnation: identity.Incarnation}
	require.NoError(t, NewBucket(bucket, quiet).WriteClusterFile(t.Context(), file))
	return b
}

func (b *broker) reserveWAL() catalog.Object {
	key := func(_ int, id int64) string { return fmt.Sprintf("wal/%020d-abcdefgh.wal", id) }
	objects, err := b.catalog.Reserve(b.t.Context(), catalog.WAL, catalog.Reserved, 1, key)
	require.NoError(b.t, err)
	return objects[0]
}

func TestABucketWithoutTokensIsAdoptedOnlyByACatalogThatKnowsItsObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		original := withoutTokens(t, bucket)
		early, late := original.clone(), original.clone()

		require.NoError(t, early.start())
		require.NoError(t, early.guard.AwaitConfirmed(t.Context()))
		bucket.Set(original.reserveWAL().Key, []byte("frames"))
		requireRefused(t, early.guard.MayDelete(t.Context()))
		time.Sleep(2 * Period)
		require.Error(t, early.catalog.Suspended())

		for key := range bucket.Objects() {
			if strings.HasPrefix(key, Prefix) {
				require.NoError(t, bucket.Delete(t.Context(), key))
			}
		}
		err := late.start()
		requireRefused(t, err)
		assert.ErrorContains(t, err, "does not know wal/")
	})
}

func TestAfterAnUpgradeDeletesWaitForAWALFileThatWasNeverCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewMemory()
		b := withoutTokens(t, bucket)
		bucket.Set(b.reserveWAL().Key, []byte("frames"))
		require.NoError(t, b.start())
		require.ErrorIs(t, b.guard.MayDelete(t.Context()), janitor.ErrNotYet)

		require.NoError(t, b.catalog.Abandon(t.Context(), 0))
		require.NoError(t, b.guard.MayDelete(t.Context()))
	})
}

func TestOnlyARunningOwnerAnswersARestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		owner := running(t, memory)
		bucket := NewBucket(memory, quiet)
		time.Sleep(3 * Period)
		file, err := bucket.ReadClusterFile(t.Context())
		require.NoError(t, err)
		answered, err := bucket.OwnerIsRunning(t.Context(), *file)
		require.NoError(t, err)
		assert.True(t, answered)

		owner.stop()
		answered, err = bucket.OwnerIsRunning(t.Context(), *file)
		require.NoError(t, err)
		assert.False(t, answered)
	})
}

func FuzzParseNote(f *testing.F) {
	f.Add(newTokenNote("M6mQ-_Y9", catalog.Token{Number: 7, Value: "ABC"}).key())
	f.Add(newNote("x", challengeNote).key())
	f.Fuzz(func(t *testing.T, key string) {
		if n, ok := parseNote(key); ok {
			assert.Equal(t, key, n.key())
		}
	})
}
