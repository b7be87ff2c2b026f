package ownership

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strconv"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// ClusterFileKey is the key of the ClusterFile.
	ClusterFileKey     = "cluster.json"
	clusterFileVersion = 1
	maxClusterFile     = 64 << 10

	// Prefix is what the keys of tokens, challenges and claims begin with.
	Prefix = "owner/"
)

// A ClusterFile says which cluster a prefix in a bucket belongs to.
type ClusterFile struct {
	Version     int    `json:"version"`
	Cluster     string `json:"cluster"`
	Incarnation string `json:"incarnation"`
	// Postgres says that the catalog is in PostgreSQL, so that no snapshot is to be restored.
	Postgres bool `json:"postgres,omitempty"`
	// LeaderEpoch is the highest that any restore has begun.
	LeaderEpoch int32 `json:"leaderEpoch,omitempty"`
}

// Identity returns the identity of the catalog that the file names.
func (f ClusterFile) Identity() catalog.Identity {
	return catalog.Identity{Cluster: f.Cluster, Incarnation: f.Incarnation, Claimed: true}
}

// A Bucket is a cluster's prefix in a store, as this package reads and writes it.
type Bucket struct {
	store   store.Bucket
	retrier *retry.Retrier
	log     *slog.Logger
}

// NewBucket returns a Bucket whose requests are repeated until their context ends.
func NewBucket(bucket store.Bucket, log *slog.Logger) *Bucket {
	// The objects are tiny, so a request that hangs is cut early enough for a challenge to be answered in time.
	policy := retry.Policy{FirstIdle: Period, MaxBackoff: time.Second}
	return &Bucket{store: bucket, retrier: retry.New(policy), log: log}
}

// Name identifies the bucket in messages.
func (b *Bucket) Name() string { return b.store.Name() }

// ReadClusterFile returns nil if the prefix has none.
func (b *Bucket) ReadClusterFile(ctx context.Context) (*ClusterFile, error) {
	var data []byte
	err := b.do(ctx, "read "+ClusterFileKey, func(ctx context.Context) error {
		object, err := b.store.Get(ctx, ClusterFileKey, 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		data, err = io.ReadAll(io.LimitReader(object, maxClusterFile))
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var file ClusterFile
	if json.Unmarshal(data, &file) != nil || file.Cluster == "" || file.Version != clusterFileVersion {
		return nil, refuse("%s/%s is not a marker of version %d; it is damaged, or from a newer release or another program",
			b.Name(), ClusterFileKey, clusterFileVersion)
	}
	return &file, nil
}

// WriteClusterFile hands the bucket to the catalog that file names, and so fences every other.
func (b *Bucket) WriteClusterFile(ctx context.Context, file ClusterFile) error {
	file.Version = clusterFileVersion
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return b.put(ctx, ClusterFileKey, append(data, '\n'))
}

// The kinds of note.
const (
	tokenNote     = "token"
	challengeNote = "challenge"
	claimNote     = "claim"
)

// A note is an object under Prefix. Its key says everything, so that one listing reads them all.
type note struct {
	incarnation string
	kind        string
	// Token is random for every kind. Only the note of a token has a Number.
	catalog.Token
}

func newNote(incarnation, kind string) note {
	return note{incarnation: incarnation, kind: kind, Token: catalog.Token{Value: rand.Text()}}
}

func (n note) key() string {
	return fmt.Sprintf("%s%s.%s.%d.%s.v1", Prefix, n.incarnation, n.kind, n.Number, n.Value)
}

var noteKey = regexp.MustCompile(`^` + Prefix + `([\w-]+)\.(token|challenge|claim)\.(0|[1-9]\d{0,17})\.(\w+)\.v1$`)

func parseNote(key string) (n note, ok bool) {
	match := noteKey.FindStringSubmatch(key)
	if match == nil {
		return n, false
	}
	number, _ := strconv.ParseInt(match[3], 10, 64) // The pattern allows only numbers that fit.
	return note{incarnation: match[1], kind: match[2], Token: catalog.Token{Number: number, Value: match[4]}}, true
}

type notes []note

func (b *Bucket) listNotes(ctx context.Context) (found notes, err error) {
	listing, err := b.list(ctx, Prefix)
	for _, info := range listing {
		if n, ok := parseNote(info.Key); ok {
			found = append(found, n)
		}
	}
	return found, err
}

func (all notes) of(incarnation, kind string) (found notes) {
	for _, n := range all {
		if n.incarnation == incarnation && n.kind == kind {
			found = append(found, n)
		}
	}
	return found
}

// newestTokens returns the tokens with the highest number. There are two if two catalogs have drawn one at the same time.
func (all notes) newestTokens(incarnation string) (newest []catalog.Token) {
	for _, n := range all.of(incarnation, tokenNote) {
		switch {
		case len(newest) == 0, n.Number > newest[0].Number:
			newest = []catalog.Token{n.Token}
		case n.Number == newest[0].Number:
			newest = append(newest, n.Token)
		}
	}
	return newest
}

// putNote gives the note a body only because some stores treat an empty object as a folder.
func (b *Bucket) putNote(ctx context.Context, n note) error {
	return b.put(ctx, n.key(), []byte(n.kind+"\n"))
}

func (b *Bucket) deleteNote(ctx context.Context, n note) error {
	return b.do(ctx, "delete "+n.key(), func(ctx context.Context) error { return b.store.Delete(ctx, n.key()) })
}

func (b *Bucket) put(ctx context.Context, key string, data []byte) error {
	return b.do(ctx, "write "+key, func(ctx context.Context) error { return b.store.Put(ctx, key, store.BytesBody(data)) })
}

func (b *Bucket) list(ctx context.Context, prefix string) ([]store.Info, error) {
	return b.retrier.List(ctx, b.log, b.store, prefix)
}

func (b *Bucket) do(ctx context.Context, what string, send func(context.Context) error) error {
	return b.retrier.Do(ctx, retry.Request{What: what, Log: b.log, Send: send})
}
