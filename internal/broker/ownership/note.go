package ownership

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// The kinds of note. The package's comment explains tokens and challenges, and Bucket.claim explains claims.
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

func newTokenNote(incarnation string, token catalog.Token) note {
	return note{incarnation: incarnation, kind: tokenNote, Token: token}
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
	// The pattern allows only numbers that fit.
	number, _ := strconv.ParseInt(match[3], 10, 64)
	token := catalog.Token{Number: number, Value: match[4]}
	return note{incarnation: match[1], kind: match[2], Token: token}, true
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

// of returns the notes of one incarnation and kind.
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
