package group_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
)

func openCatalog(t *testing.T) *catalog.Catalog {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func newCoordinator(ctx context.Context, c *catalog.Catalog) *group.Coordinator {
	holds := func(string) (bool, int64) { return true, 0 }
	return group.New(ctx, group.Options{Catalog: c, Coordinates: holds, Log: slog.New(slog.DiscardHandler)})
}

func joinRequest(id, member string, metadataBytes int) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: id, MemberID: member, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: make([]byte, metadataBytes)}},
	}
}

// rebalance takes a group of one member through a join and a sync, and returns the member's id.
func rebalance(t *testing.T, groups *group.Coordinator, join *kmsg.JoinGroupRequest, assignmentBytes int) (string, error) {
	joined := <-groups.Join(t.Context(), group.Client{}, join)
	if joined.Err != nil {
		return "", joined.Err
	}
	assignment := kmsg.SyncGroupRequestGroupAssignment{MemberID: joined.MemberID, MemberAssignment: make([]byte, assignmentBytes)}
	synced := <-groups.Sync(t.Context(), &kmsg.SyncGroupRequest{
		Group: join.Group, MemberID: joined.MemberID, Generation: joined.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{assignment},
	})
	return joined.MemberID, synced.Err
}

func TestGroupsAtWorkGoOnWhenOthersHaveFilledTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := newCoordinator(t.Context(), openCatalog(t))
		groups.SetLimits(group.Limits{Groups: 1000, GroupBytes: 300_000, Bytes: 1_000_000})
		member, err := rebalance(t, groups, joinRequest("working", "", 100), 100)
		require.NoError(t, err)

		_, err = rebalance(t, groups, joinRequest("large assignment", "", 100), 300_000)
		assert.ErrorIs(t, err, kerr.GroupMaxSizeReached)
		crowded := joinRequest("many protocols", "", 1)
		crowded.Protocols = slices.Repeat(crowded.Protocols, 101)
		_, err = rebalance(t, groups, crowded, 1)
		assert.ErrorIs(t, err, kerr.GroupMaxSizeReached)

		fill := func(metadataBytes int) (admitted int) {
			for ; admitted < 100; admitted++ {
				if _, err := rebalance(t, groups, joinRequest(fmt.Sprint(metadataBytes, "-", admitted), "", metadataBytes), 1); err != nil {
					require.ErrorIs(t, err, kerr.GroupMaxSizeReached)
					break
				}
			}
			return admitted
		}
		assert.Equal(t, 4, fill(100_000), "large members get half")
		assert.InDelta(t, 23, fill(10_000), 1, "small ones get another quarter")
		_, err = rebalance(t, groups, joinRequest("working", member, 20_000), 20_000)
		assert.NoError(t, err)

		time.Sleep(time.Minute)
		assert.Zero(t, groups.Bytes(), "every session has run out")
	})
}

func TestAGroupThatIsPastTheLimitsAlreadyIsLoadedAndRebalances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openCatalog(t)
		member, err := rebalance(t, newCoordinator(t.Context(), c), joinRequest("g", "", 100_000), 100_000)
		require.NoError(t, err)

		groups := newCoordinator(t.Context(), c)
		groups.SetLimits(group.Limits{Groups: 1, GroupBytes: 10_000, Bytes: 10_000})
		require.NoError(t, groups.Heartbeat(t.Context(), &kmsg.HeartbeatRequest{Group: "g", MemberID: member, Generation: 1}))
		_, err = rebalance(t, groups, joinRequest("g", member, 105_000), 105_000)
		require.NoError(t, err)
		_, err = rebalance(t, groups, joinRequest("g", member, 200_000), 100_000)
		assert.ErrorIs(t, err, kerr.GroupMaxSizeReached)
	})
}
