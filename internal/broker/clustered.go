package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/deadline"
)

const (
	// handOver is how long a broker that has left goes on serving, while its clients move.
	handOver = 2 * time.Second
	// startTry bounds one try at a step of the start, such as waiting for another broker's migration.
	startTry = time.Minute
)

// persist repeats a step of the start for as long as PostgreSQL may only be down.
func (n *node) persist(ctx context.Context, step func(context.Context) error) error {
	if n.Database == nil {
		return step(ctx)
	}
	defer n.waiting.Store(nil)
	for {
		try, cancel := context.WithTimeout(ctx, startTry)
		err := step(try)
		if cancel(); err == nil || ctx.Err() != nil || catalog.IsPermanent(err) {
			return err
		}
		n.log.Warn("waiting for the catalog", "cause", err)
		n.waiting.Store(new(fmt.Errorf("waiting for the catalog: %w", err)))
		_ = deadline.Sleep(ctx, time.Second)
	}
}

// join begins the beats, which are also what finds the catalog again after a failure.
func (n *node) join(ctx context.Context) error {
	if replicated, err := n.catalog.Replicated(ctx); err == nil && !replicated {
		n.log.Warn("PostgreSQL names no synchronous standby; unless its storage is replicated, a failover loses acknowledged records", "catalog", n.Database)
	}
	err := n.persist(ctx, func(ctx context.Context) (err error) {
		n.member, err = cluster.Join(ctx, n.catalog, n.self, n.log)
		return err
	})
	if err == nil {
		n.inBackground(context.WithoutCancel(ctx), n.member.Run)
	}
	return err
}

func (n *node) followCluster(work context.Context, groups *group.Coordinator) {
	n.inBackground(work, func(ctx context.Context) {
		for n.member.AwaitHeartbeat(ctx) {
			groups.UnloadForeignGroups()
			_ = n.broker.Follow(ctx, n.member.Metadata()) // it is tried again after the next
		}
	})
	n.inBackground(work, func(ctx context.Context) {
		n.catalog.ExchangeNotifications(ctx, func(news catalog.Notification) {
			if n.stream.Notify(news); news.Membership {
				n.member.HeartbeatNow()
			}
		})
	})
}
