// Package ownership makes sure that a bucket is served and deleted from by one catalog only: its owner.
//
// A catalog says which objects are garbage and which offsets come next. A copy of it would delete the owner's objects,
// and an old backup of it would give offsets out twice. So a catalog that is a copy, or is out of date, serves nothing
// and deletes nothing until a restore makes it the owner. Each broker has a Guard, which makes four checks to find such
// a catalog. None of them needs a conditional write of the store.
//
// # The cluster file
//
// The object cluster.json names the cluster and its incarnation, which is a random id that the catalog also holds.
// Each restore begins a new incarnation, and so fences every other catalog of the cluster. This check stops a wrong
// --store, and the catalog that a restore has replaced. claim.go explains how a new cluster writes its first one.
//
// # The database's identity
//
// The catalog records which database it was in when it became the owner. This check stops a catalog that was loaded
// from a dump.
//
// # Tokens
//
// While the catalog changes, it draws a random token once a Period, stores it, and then writes it to the bucket.
// Each token has a key of its own, so a PUT that lands late hides nothing. The next token is drawn only once the last
// is in the bucket; after a crash between the two steps, the stored token is written first. A check reads the bucket
// first and the catalog second, so the owner always knows the bucket's newest token, and a catalog that does not is
// out of date. This check stops an old backup, and a standby that was promoted while it lagged. It misses one that
// lacks only what was committed since the last token.
//
// # Challenges
//
// A physical copy of an idle catalog passes those three checks, and looks just like a failover. So a catalog that finds
// itself on another server leaves a challenge in the bucket, which a running owner answers with a new token.
// The challenger serves meanwhile, but writes no token, journal or pack, and deletes nothing, until Silence has
// passed with no answer. Then it is confirmed as the owner, and draws a token itself. So a copy of a cluster that is
// stopped counts as a failover, and the original is refused from then on.
//
// A bucket that cannot be read stops deletes, and never stops serving.
package ownership

import "time"

const (
	// Period is how often a broker checks its catalog against the bucket, and so how soon the owner answers a challenge.
	Period = 2 * time.Second
	// Silence is how long a challenge must go unanswered before no owner is taken to be running.
	Silence = 5 * Period
)
