package console

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/monitor"
)

// migrationLinkTimeout keeps a catalog that does not answer from holding up every page for the sake of a link.
const migrationLinkTimeout = time.Second

var migrationsTemplate = mustParse("migrations")

type migrationsPage struct {
	Sources []sourceCard
}

type sourceCard struct {
	migration.Status
	// Silence is the time since the source last answered.
	Silence time.Duration
	// These are sums over all of the source's topics, and not only those of Rows.
	Finished     int
	Lag          int64
	AdoptedBytes int64

	Rows  []migratedRow
	Pager pager
}

type migratedRow struct {
	migration.TopicStatus
	// TimeLeft is empty if it is not known.
	TimeLeft string
}

func (v *visit) showMigrations() error {
	migrations, err := v.migrations(v.ctx, v.b)
	if err != nil {
		return err
	}
	var page migrationsPage
	for _, m := range migrations {
		page.Sources = append(page.Sources, v.describeSource(m))
	}
	return v.show(migrationsTemplate, "Migrations", page)
}

func (v *visit) showMigrationsAsJSON() error {
	migrations, err := v.migrations(v.ctx, v.b)
	if err != nil {
		return err
	}
	monitor.WriteJSON(v.w, append([]migration.Status{}, migrations...))
	return nil
}

func (v *visit) describeSource(m migration.Status) sourceCard {
	card := sourceCard{Status: m, Silence: v.b.Catalog.Now().Sub(m.CheckedAt)}
	for _, t := range m.Topics {
		if t.State == migration.CutOver {
			card.Finished++
		}
		card.Lag += t.Lag
		card.AdoptedBytes += t.AdoptedBytes
	}

	var topics []migration.TopicStatus
	topics, card.Pager = pageOf(v, "page-"+m.Source, byUrgency(m.Topics))
	for _, t := range topics {
		row := migratedRow{TopicStatus: t}
		if t.SecondsLeft != nil && t.State != migration.CutOver {
			row.TimeLeft = monitor.Duration(time.Duration(*t.SecondsLeft) * time.Second)
		}
		card.Rows = append(card.Rows, row)
	}
	return card
}

// byUrgency returns first the topics that need an operator, then those that are being copied, and then the others.
// Lag plays no part, so that a topic keeps its place from one moment to the next.
func byUrgency(topics []migration.TopicStatus) []migration.TopicStatus {
	rank := func(t migration.TopicStatus) int {
		switch {
		case hasProblem(t), t.StrayOffsets > 0:
			return 0
		case t.State != migration.CutOver:
			return 1
		}
		return 2
	}
	return slices.SortedFunc(slices.Values(topics), func(a, b migration.TopicStatus) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Name, b.Name))
	})
}

func hasProblem(t migration.TopicStatus) bool { return t.Problem != "" || t.State == migration.Stopped }

// migrations returns the status of each migration, which the caller must not change.
func (c *Console) migrations(ctx context.Context, b *Broker) ([]migration.Status, error) {
	if b.Migrations == nil {
		return nil, nil
	}
	return c.surveys.migrations.get(ctx, b.Migrations)
}

// linksToMigrations reports whether there is a migration, and the visitor may see it.
func (v *visit) linksToMigrations() bool {
	if v.b == nil || !v.mayDescribeCluster() || v.b.Member.HeartbeatError() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(v.ctx, migrationLinkTimeout)
	defer cancel()
	// The page itself reports a catalog that fails.
	migrations, _ := v.migrations(ctx, v.b)
	return len(migrations) > 0
}
