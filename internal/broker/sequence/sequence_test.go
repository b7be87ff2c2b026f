package sequence_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	_ "github.com/yarder-project/yarder/test/seeded"
)

func TestBatchesInFlightLandOnceAndInOrderHoweverTheyArrive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var writes []sequence.Write
		next := rapid.SampledFrom([]int32{0, math.MaxInt32 - 10}).Draw(t, "start")
		for _, records := range rapid.SliceOfN(rapid.Int64Range(1, 5), 2, 30).Draw(t, "records") {
			writes = append(writes, sequence.Write{Sequence: next, Records: records})
			next = (next + int32(records)) & math.MaxInt32
		}

		// Each batch is recorded with its index as its offset. Any of the first five unacknowledged ones may arrive next.
		var p sequence.Producer
		p.Record(writes[0], 0, 0)
		landed := 1
		acknowledged := 0
		for acknowledged < len(writes) {
			i := rapid.IntRange(acknowledged, min(acknowledged+4, len(writes)-1)).Draw(t, "arrives")
			earlier, err := p.Admit(writes[i])
			require.Equal(t, i > landed, err != nil)
			switch {
			case i < landed:
				require.EqualValues(t, i, earlier.Offset)
			case i == landed:
				require.Nil(t, earlier)
				p.Record(writes[i], int64(i), 0)
				landed++
			}

			p = sequence.Unpack(p.Epoch, p.Pack())
			if i == acknowledged {
				acknowledged++
			}
		}
	})
}

func TestOnlyTheNewestHolderOfAnIDEverEndsATransaction(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := int64(1)
		newID := func() int64 {
			ids++
			return ids
		}
		epoch := rapid.SampledFrom([]int16{0, math.MaxInt16 - 4}).Draw(t, "epoch")
		txn := sequence.Transaction{
			Identity: sequence.Identity{Producer: 1, Epoch: epoch},
			Previous: sequence.Nobody,
			State:    sequence.Empty,
		}
		holders := []sequence.Identity{txn.Identity, sequence.Nobody}

		// step applies a rule for the present holder or an earlier one, and checks what must hold after any rule.
		step := func(rule func(t *rapid.T, who sequence.Identity) (*sequence.Ending, error)) func(*rapid.T) {
			return func(t *rapid.T) {
				before := txn
				who := rapid.SampledFrom(append(holders, txn.Identity, txn.Identity)).Draw(t, "who")
				ending, err := rule(t, who)
				if err != nil {
					require.Equal(t, before, txn, "a refusal changed something")
				}
				if before.State == sequence.Ongoing {
					require.Equal(t, txn.State != sequence.Ongoing, ending != nil, "an open transaction needs its control batches, once")
				}
				if ending != nil {
					require.Equal(t, before.Producer, ending.Producer)
					require.GreaterOrEqual(t, ending.Epoch, before.Epoch)
					mayCommit := who == before.Identity && before.State == sequence.Ongoing
					require.True(t, !ending.Commit || mayCommit)
				}
				require.True(t, txn.Producer > before.Producer || txn.Epoch >= before.Epoch)
				require.Less(t, txn.Epoch, int16(math.MaxInt16))
				holders = append(holders, txn.Identity)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"init": step(func(_ *rapid.T, who sequence.Identity) (*sequence.Ending, error) { return txn.Init(who, newID) }),
			"end": step(func(t *rapid.T, who sequence.Identity) (*sequence.Ending, error) {
				commit := rapid.Bool().Draw(t, "commit")
				bump := rapid.Bool().Draw(t, "bump")
				ending, err := txn.End(who, commit, bump, newID)
				if err == nil {
					again, err := txn.End(who, commit, bump, newID)
					require.NoError(t, err, "a repeated end succeeds")
					require.Nil(t, again)
				}
				return ending, err
			}),
			"begin": func(*rapid.T) { txn.State = sequence.Ongoing },
			"expire": step(func(t *rapid.T, _ sequence.Identity) (*sequence.Ending, error) {
				if txn.State != sequence.Ongoing {
					t.Skip("nothing is open")
				}
				holder := txn.Identity
				ending := txn.AbortAndFence(newID)
				require.Error(t, txn.Check(holder))
				return ending, nil
			}),
		})
	})
}
