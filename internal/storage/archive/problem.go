package archive

import (
	"context"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// The kinds of Problem.
const (
	Damaged    = "damaged"
	Missing    = "missing"
	Unreadable = "unreadable"
	Gap        = "gap"
)

// A Problem is an object that is damaged, missing or unreadable, or offsets that no segment holds.
type Problem struct {
	Kind      string `json:"kind"`
	Partition string `json:"partition"`
	Object    string `json:"object,omitempty"`
	Cause     string `json:"cause"`
}

// Problem describes what is wrong with one of the segment's objects.
func (s *Segment) Problem(key string, err error) Problem {
	problem := newProblem(key, err)
	problem.Partition = s.PartitionName()
	return problem
}

func newProblem(key string, err error) Problem {
	kind := Unreadable
	switch store.ClassOf(err) {
	case store.Corrupt:
		kind = Damaged
	case store.NotFound:
		kind = Missing
	}
	// The key and the kind have fields of their own, so the cause need not repeat them.
	shorten := strings.NewReplacer("read "+key+": ", "", key+": ", "", key+", ", "", "damaged: ", "")
	return Problem{Kind: kind, Object: key, Cause: shorten.Replace(err.Error())}
}

// IsDamage reports whether err says that an object is wrong or missing, and not that the store is failing.
func IsDamage(err error) bool {
	class := store.ClassOf(err)
	return class == store.Corrupt || class == store.NotFound
}

// IsStoreFailure reports whether err comes from the store's trouble or an interruption, and so says nothing of an object.
func IsStoreFailure(ctx context.Context, err error) bool {
	if err == nil {
		return false
	}
	switch store.ClassOf(err) {
	case store.Transient, store.Throttled, store.Denied:
		return true
	default:
		return ctx.Err() != nil
	}
}
