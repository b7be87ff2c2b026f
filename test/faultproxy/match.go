package faultproxy

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Match selects requests.
type Match func(Request) bool

// Is matches requests of these kinds.
func Is(ops ...Op) Match { return func(r Request) bool { return slices.Contains(ops, r.Op) } }

// PartNumber matches the part with this number.
func PartNumber(n int) Match { return func(r Request) bool { return r.Op == Part && r.Part == n } }

// KeyHas matches requests whose key contains text.
func KeyHas(text string) Match { return func(r Request) bool { return strings.Contains(r.Key, text) } }

// All matches what every one of matches does.
func All(matches ...Match) Match {
	return func(r Request) bool {
		for _, match := range matches {
			if !match(r) {
				return false
			}
		}
		return true
	}
}

// First matches the first n requests that all of matches do.
func First(n int, matches ...Match) Match {
	var count atomic.Int64
	return func(r Request) bool { return All(matches...)(r) && count.Add(1) <= int64(n) }
}

// OncePerUpload matches the first request of each multipart upload that match does.
func OncePerUpload(match Match) Match {
	var seen sync.Map
	return func(r Request) bool {
		if !match(r) {
			return false
		}
		_, again := seen.LoadOrStore(r.UploadID, true)
		return !again
	}
}

// When applies fault to the requests that match, and passes the others on.
func When(match Match, fault Fault) Fault {
	return func(c *Call) {
		if match(c.Request) {
			fault(c)
		} else {
			c.Next()
		}
	}
}

// Chain makes one fault of several, which see a call in the order given.
func Chain(faults ...Fault) Fault {
	chain := make([]*Fault, len(faults))
	for i := range faults {
		chain[i] = &faults[i]
	}
	return func(c *Call) {
		c.rest = slices.Concat(chain, c.rest)
		c.Next()
	}
}
