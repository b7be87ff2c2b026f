package ownership

import (
	"context"
	"errors"
	"math/rand/v2"
	"regexp"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// claimTimeout bounds the time from a claim to its cluster file.
// A rival's claim that has stood for twice as long is a dead broker's.
const claimTimeout = Silence

// claim writes file unless the prefix has a cluster file already.
//
// Two new clusters may do this at once. Each leaves a claim and then lists the claims, so at least one of them sees
// the other's. Only one that sees no rival goes on. The other withdraws its claim, and tries again after a random pause.
func (b *Bucket) claim(ctx context.Context, file ClusterFile) error {
	firstSeen := map[note]time.Time{}
	for {
		existing, err := b.ReadClusterFile(ctx)
		if err != nil || existing != nil {
			return err
		}

		if err := b.checkUnused(ctx); err != nil {
			return err
		}
		rivals, err := b.tryClaim(ctx, file)
		if err != nil || len(rivals) == 0 {
			return err
		}

		deleteErr := b.deleteDeadClaims(ctx, rivals, firstSeen)
		sleepErr := deadline.Sleep(ctx, rand.N(Period/2))
		if err := errors.Join(deleteErr, sleepErr); err != nil {
			return err
		}
	}
}

// deleteDeadClaims notes in firstSeen when each claim was first seen, and deletes those that have stood for too long.
func (b *Bucket) deleteDeadClaims(ctx context.Context, claims notes, firstSeen map[note]time.Time) (err error) {
	for _, claim := range claims {
		since, seen := firstSeen[claim]
		if !seen {
			firstSeen[claim] = time.Now()
			continue
		}
		if time.Since(since) > 2*claimTimeout {
			err = errors.Join(err, b.deleteNote(ctx, claim))
		}
	}
	return err
}

// tryClaim returns the rivals' claims if there are any. Otherwise the prefix has a cluster file afterwards.
func (b *Bucket) tryClaim(ctx context.Context, file ClusterFile) (rivals notes, err error) {
	claiming, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	own := newNote(file.Incarnation, claimNote)
	if err := b.putNote(claiming, own); err != nil {
		return nil, err
	}

	all, err := b.listNotes(claiming)
	if err != nil {
		return nil, err
	}
	for _, n := range all {
		// Brokers that share a catalog would write the same file, and are no rivals.
		if n.kind == claimNote && n.incarnation != file.Incarnation {
			rivals = append(rivals, n)
		}
	}
	if len(rivals) > 0 {
		return rivals, b.deleteNote(ctx, own)
	}

	// The winner's claim is deleted with its first token, so a rival that is that late finds the cluster file here.
	existing, err := b.ReadClusterFile(claiming)
	if err != nil || existing != nil {
		return nil, err
	}
	return nil, b.WriteClusterFile(claiming, file)
}

// segmentKey matches an object of a segment that lies directly under the prefix.
var segmentKey = regexp.MustCompile(`^[^/]+-[\w-]{22}/\d+/\d{20}-[\w-]{22}\.(log|indexes|rsm-manifest)$`)

// checkUnused refuses a prefix that holds packs or segments and no cluster file.
// It reads one page of the listing, since a prefix that Kafka tiers to has little else.
func (b *Bucket) checkUnused(ctx context.Context) error {
	var page store.Page
	err := b.do(ctx, "list the prefix", func(ctx context.Context) (err error) {
		page, err = b.store.ListPage(ctx, "", "")
		return err
	})
	if err != nil {
		return err
	}
	for _, info := range page.Objects {
		if _, isPack := pack.ParseKey(info.Key); isPack {
			return refuse("%s holds packs such as %s and no %s, so it has another broker's records; "+
				"serve those with --attach, or give this broker a prefix of its own", b.Name(), info.Key, ClusterFileKey)
		}
		if segmentKey.MatchString(info.Key) {
			return refuse("%s holds segments such as %s and no %s, so Kafka tiers to it; "+
				"serve those with --attach, or give this broker a prefix of its own", b.Name(), info.Key, ClusterFileKey)
		}
	}
	return nil
}
