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
			writes, next = append(writes, sequence.Write{Sequence: next, Records: records}), (next+int32(records))&math.MaxInt32
		}
		var p sequence.Producer
		p.Record(writes[0], 0, 0)
		for landed, acknowledged := 1, 0; acknowledged < len(writes); {
			i := rapid.IntRange(acknowledged, min(acknowledged+4, len(writes)-1)).Draw(t, "arrives")
			earlier, err := p.Admit(writes[i])
			require.Equal(t, i > landed, err != nil)
			if i < landed {
				require.EqualValues(t, i, earlier.Offset)
			} else if i == landed {
				require.Nil(t, earlier)
				p.Record(writes[i], int64(i), 0)
				landed++
			}
			if p = sequence.Unpack(p.Epoch, p.Pack()); i == acknowledged {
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
		x := sequence.Transaction{
			Identity: sequence.Identity{Producer: 1, Epoch: rapid.SampledFrom([]int16{0, math.MaxInt16 - 4}).Draw(t, "epoch")}, Previous: sequence.Nobody, State: sequence.Empty,
		}
		holders := []sequence.Identity{x.Identity, sequence.Nobody}
		step := func(rule func(t *rapid.T, who sequence.Identity) (*sequence.Ending, error)) func(*rapid.T) {
			return func(t *rapid.T) {
				before, who := x, rapid.SampledFrom(append(holders, x.Identity, x.Identity)).Draw(t, "who")
				ending, err := rule(t, who)
				if err != nil {
					require.Equal(t, before, x, "a refusal changed something")
				}
				if before.State == sequence.Ongoing {
					require.Equal(t, x.State != sequence.Ongoing, ending != nil, "an open transaction needs its markers, once")
				}
				if ending != nil {
					require.Equal(t, before.Producer, ending.Producer)
					require.GreaterOrEqual(t, ending.Epoch, before.Epoch)
					require.True(t, !ending.Commit || who == before.Identity && before.State == sequence.Ongoing)
				}
				require.True(t, x.Producer > before.Producer || x.Epoch >= before.Epoch)
				require.Less(t, x.Epoch, int16(math.MaxInt16))
				holders = append(holders, x.Identity)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"init": step(func(_ *rapid.T, who sequence.Identity) (*sequence.Ending, error) { return x.Init(who, newID) }),
			"end": step(func(t *rapid.T, who sequence.Identity) (*sequence.Ending, error) {
				commit, bump := rapid.Bool().Draw(t, "commit"), rapid.Bool().Draw(t, "bump")
				ending, err := x.End(who, commit, bump, newID)
				if err == nil {
					again, err := x.End(who, commit, bump, newID)
					require.NoError(t, err, "a repeated end succeeds")
					require.Nil(t, again)
				}
				return ending, err
			}),
			"begin": func(*rapid.T) { x.State = sequence.Ongoing },
			"expire": step(func(t *rapid.T, _ sequence.Identity) (*sequence.Ending, error) {
				if x.State != sequence.Ongoing {
					t.Skip("nothing is open")
				}
				defer func(holder sequence.Identity) { require.Error(t, x.Check(holder)) }(x.Identity)
				return x.Expire(newID), nil
			}),
		})
	})
}
