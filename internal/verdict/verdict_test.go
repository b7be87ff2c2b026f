package verdict_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/verdict"
)

func TestADeadlineStandsStillWhileItIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, cause := time.Now(), errors.New("late")
		outer, deadline := verdict.WithDeadline(t.Context(), 10*time.Second, cause)
		defer deadline.Stop()
		inner, other := verdict.WithDeadline(outer, time.Hour, errors.New("the wrong one"))
		defer other.Stop()

		time.Sleep(4 * time.Second)
		time.AfterFunc(time.Minute, verdict.HoldAll(inner))
		time.AfterFunc(time.Second, deadline.Hold())
		<-inner.Done()
		assert.Equal(t, 70*time.Second, time.Since(start))
		assert.Equal(t, time.Minute, deadline.Held())
		assert.Equal(t, cause, context.Cause(inner))
	})
}

func TestARenewedDeadlineHasItsWholeAllowanceAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, cause := time.Now(), errors.New("late")
		ctx, deadline := verdict.WithDeadline(t.Context(), 10*time.Second, cause)
		defer deadline.Stop()
		time.AfterFunc(9*time.Second, deadline.Renew)
		assert.Equal(t, cause, verdict.Sleep(ctx, time.Hour))
		assert.Equal(t, 19*time.Second, time.Since(start))
	})
}

func TestAPanicBecomesAnErrorThatSaysWhere(t *testing.T) {
	err := verdict.Catch(func() error { panic("boom") })
	assert.ErrorContains(t, err, "boom")
	assert.ErrorContains(t, err, "verdict_test.go")
}
