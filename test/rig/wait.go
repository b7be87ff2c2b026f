package rig

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for what should happen within seconds. It only ends a test that hangs,
// and says nothing about how fast the product must be.
const Patience = 2 * time.Minute

const pollInterval = 50 * time.Millisecond

// Patient returns a context that ends after Patience, or with the test.
func Patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually repeats check until it passes, and fails the test if it has not within Patience.
func Eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, Patience, pollInterval)
}

// Await returns the next value from a channel, and fails the test if none arrives within Patience.
func Await[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}
