package deadline_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/deadline"
)

func TestADeadlineStandsStillWhileItIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		cause := errors.New("late")
		outer, timeLimit := deadline.With(t.Context(), 10*time.Second, cause)
		defer timeLimit.Stop()
		inner, other := deadline.With(outer, time.Hour, errors.New("the wrong one"))
		defer other.Stop()

		time.Sleep(4 * time.Second)
		releaseAll := deadline.HoldAll(inner)
		time.AfterFunc(time.Minute, releaseAll)
		releaseOverlapping := timeLimit.Hold()
		time.AfterFunc(time.Second, releaseOverlapping)

		<-inner.Done()
		assert.Equal(t, 70*time.Second, time.Since(start))
		assert.Equal(t, time.Minute, timeLimit.Held())
		assert.Equal(t, cause, context.Cause(inner))
	})
}

func TestARenewedDeadlineHasItsWholeAllowanceAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		cause := errors.New("late")
		ctx, timeLimit := deadline.With(t.Context(), 10*time.Second, cause)
		defer timeLimit.Stop()
		time.AfterFunc(9*time.Second, timeLimit.Renew)
		assert.Equal(t, cause, deadline.Sleep(ctx, time.Hour))
		assert.Equal(t, 19*time.Second, time.Since(start))
	})
}
