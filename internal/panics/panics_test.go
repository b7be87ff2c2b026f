package panics_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/panics"
)

func TestAPanicBecomesAnErrorThatSaysWhere(t *testing.T) {
	err := panics.Catch(func() error { panic("boom") })
	assert.ErrorContains(t, err, "boom")
	assert.ErrorContains(t, err, "panics_test.go")
}
