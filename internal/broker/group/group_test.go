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

type world struct {
	*testing.T
	groups *group.Coordinator
	shares map[string]*client // by generation and assignment
}

func (w world) step(c *client) {
	ctx, err := w.Context(), error(nil)
	switch {
	case len(c.joining) > 0:
		joined := <-c.joining
		if c.joining, c.id, c.generation, err = nil, joined.MemberID, joined.Generation, joined.Err; err == nil {
			request := &kmsg.SyncGroupRequest{Group: "g", MemberID: c.id, InstanceID: c.instance, Generation: c.generation}
			for i, m := range joined.Members {
				request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: fmt.Append(nil, c.generation, "/", i)})
			}
			c.syncing = w.groups.Sync(ctx, request)
		}
	case len(c.syncing) > 0:
		synced := <-c.syncing
		if c.syncing, c.working, err = nil, synced.Err == nil, synced.Err; c.working {
			share := string(synced.Assignment)
			require.Regexp(w, fmt.Sprint("^", c.generation, "/"), share)
			require.Contains(w, []*client{nil, c}, w.shares[share], "two members have one share")
			w.shares[share] = c
		}
	case c.joining != nil, c.syncing != nil:
	case c.working:
		err = w.groups.Heartbeat(ctx, &kmsg.HeartbeatRequest{Group: "g", MemberID: c.id, InstanceID: c.instance, Generation: c.generation})
		c.working = err == nil
	default:
		c.joining = w.groups.Join(ctx, group.Client{}, &kmsg.JoinGroupRequest{
			Version: 9, Group: "g", MemberID: c.id, InstanceID: c.instance, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 20_000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		})
	}
	if errors.Is(err, kerr.UnknownMemberID) {
		c.id = ""
	}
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
				coordinators[i] = group.New(ctx, group.Options{Catalog: c, InitialDelay: time.Second, Log: slog.New(slog.DiscardHandler), Coordinates: func(string) (bool, int64) {
					return believes[i].Load(), 0
				}})
			}
			w := world{T: t, shares: map[string]*client{}}
			move := func(to int, overlap bool) {
				believes[to].Store(true)
				believes[1-to].Store(overlap)
				coordinators[1-to].UnloadForeignGroups()
				w.groups = coordinators[to]
			}
			move(0, false)
			clients, random := []*client{{}, {}, {}, {instance: new("a")}, {instance: new("b")}}, rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				switch c, dice := clients[random.IntN(len(clients))], random.IntN(100); {
				case dice < 2:
					_, err := w.groups.Leave(ctx, "g", []kmsg.LeaveGroupRequestMember{{MemberID: c.id}})
					require.NoError(t, err)
					fallthrough
				case dice < 4:
					*c = client{instance: c.instance}
				case dice < 6: // its connection breaks
					c.joining, c.syncing = nil, nil
				case dice < 9:
					move(random.IntN(2), random.IntN(2) == 0)
				case dice < 18:
					time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
					synctest.Wait()
				default:
					w.step(c)
				}
			}
			move(0, false)
			move(1, false)
			for range 90 {
				for _, c := range clients {
					w.step(c)
				}
				time.Sleep(time.Second)
				synctest.Wait()
			}
			described, err := w.groups.Describe(ctx, "g")
			require.NoError(t, err)
			require.Equal(t, group.Stable, described.State, "seed %d", seed)
			require.Len(t, described.Members, len(clients), "seed %d", seed)
			stored, err := c.Groups(ctx)
			require.NoError(t, err)
			for _, c := range clients {
				move(0, false) // which costs no rebalance
				w.step(c)
				require.True(t, c.working && c.generation == stored[0].Generation, "seed %d", seed)
			}

			time.Sleep(time.Minute)
			described, err = w.groups.Describe(ctx, "g")
			require.NoError(t, err)
			require.Equal(t, group.Empty, described.State, "seed %d", seed)
		})
	}
}
