package group_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
)

// A client follows the protocol one step at a time, and can be made to stall, crash or leave.
type client struct {
	id         string
	instance   *string
	generation int32
	joining    <-chan group.Joined
	syncing    <-chan group.Synced
	working    bool
}

// A simulation is clients that talk to whichever coordinator has their group.
type simulation struct {
	*testing.T
	groups *group.Coordinator
	// holders has the client that got each assignment. An assignment is a generation and a member's index.
	holders map[string]*client
}

// step has a client take its next step, unless it is waiting for an answer.
func (s simulation) step(c *client) {
	var err error
	switch {
	case len(c.joining) > 0:
		err = s.finishJoin(c)
	case len(c.syncing) > 0:
		err = s.finishSync(c)
	case c.joining != nil, c.syncing != nil:
		// Its answer has not come yet.
	case c.working:
		heartbeat := &kmsg.HeartbeatRequest{Group: "g", MemberID: c.id, InstanceID: c.instance, Generation: c.generation}
		err = s.groups.Heartbeat(s.Context(), heartbeat)
		c.working = err == nil
	default:
		c.joining = s.groups.Join(s.Context(), group.Client{}, &kmsg.JoinGroupRequest{
			Version: 9, Group: "g", MemberID: c.id, InstanceID: c.instance, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 20_000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		})
	}
	if errors.Is(err, kerr.UnknownMemberID) {
		c.id = ""
	}
}

// finishJoin takes the answer to a join, and sends SyncGroup.
func (s simulation) finishJoin(c *client) error {
	joined := <-c.joining
	c.joining = nil
	c.id = joined.MemberID
	c.generation = joined.Generation
	if joined.Err != nil {
		return joined.Err
	}

	request := &kmsg.SyncGroupRequest{Group: "g", MemberID: c.id, InstanceID: c.instance, Generation: c.generation}
	for i, m := range joined.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID:         m.MemberID,
			MemberAssignment: fmt.Append(nil, c.generation, "/", i),
		})
	}
	c.syncing = s.groups.Sync(s.Context(), request)
	return nil
}

// finishSync takes a client's assignment, and requires that it is of its generation and nobody else's.
func (s simulation) finishSync(c *client) error {
	synced := <-c.syncing
	c.syncing = nil
	c.working = synced.Err == nil
	if synced.Err != nil {
		return synced.Err
	}

	assignment := string(synced.Assignment)
	require.Regexp(s, fmt.Sprint("^", c.generation, "/"), assignment)
	require.Contains(s, []*client{nil, c}, s.holders[assignment], "two members have one assignment")
	s.holders[assignment] = c
	return nil
}

func TestAGroupSettlesAfterAnyHistoryAndNoShareIsGivenTwice(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
			require.NoError(t, err)
			defer c.Close()
			ctx, stop := context.WithCancel(t.Context())
			defer stop()

			// The group moves between two coordinators, and sometimes both believe that it is theirs.
			var believes [2]atomic.Bool
			var coordinators [2]*group.Coordinator
			for i := range coordinators {
				coordinators[i] = group.New(ctx, group.Options{
					Catalog:      c,
					InitialDelay: time.Second,
					Log:          slog.New(slog.DiscardHandler),
					Coordinates:  func(string) (bool, int64) { return believes[i].Load(), 0 },
				})
			}
			s := simulation{T: t, holders: map[string]*client{}}
			move := func(to int, overlap bool) {
				believes[to].Store(true)
				believes[1-to].Store(overlap)
				coordinators[1-to].UnloadForeignGroups()
				s.groups = coordinators[to]
			}
			move(0, false)

			clients := []*client{{}, {}, {}, {instance: new("a")}, {instance: new("b")}}
			random := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				c := clients[random.IntN(len(clients))]
				dice := random.IntN(100)
				switch {
				case dice < 2: // It leaves, and starts again.
					_, err := s.groups.Leave(ctx, "g", []kmsg.LeaveGroupRequestMember{{MemberID: c.id}})
					require.NoError(t, err)
					*c = client{instance: c.instance}
				case dice < 4: // It crashes, and starts again.
					*c = client{instance: c.instance}
				case dice < 6: // Its connection breaks.
					c.joining, c.syncing = nil, nil
				case dice < 9:
					move(random.IntN(2), random.IntN(2) == 0)
				case dice < 18:
					time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
					synctest.Wait()
				default:
					s.step(c)
				}
			}

			// Left in peace, the group settles.
			move(0, false)
			move(1, false)
			for range 90 {
				for _, c := range clients {
					s.step(c)
				}
				time.Sleep(time.Second)
				synctest.Wait()
			}
			described, err := s.groups.Describe(ctx, "g")
			require.NoError(t, err)
			require.Equal(t, group.Stable, described.State, "seed %d", seed)
			require.Len(t, described.Members, len(clients), "seed %d", seed)
			stored, err := c.Groups(ctx)
			require.NoError(t, err)
			for _, c := range clients {
				move(0, false) // A move costs no rebalance.
				s.step(c)
				require.True(t, c.working && c.generation == stored[0].Generation, "seed %d", seed)
			}

			time.Sleep(time.Minute)
			described, err = s.groups.Describe(ctx, "g")
			require.NoError(t, err)
			require.Equal(t, group.Empty, described.State, "seed %d", seed)
		})
	}
}
