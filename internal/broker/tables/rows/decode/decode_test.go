package decode

import (
	"errors"
	"strconv"
	"strings"
	"testing"
)

func TestPlansAreCompiledOnceAndTheirCacheIsBounded(t *testing.T) {
	plans := NewPlans(nil)
	failure := errors.New("not a schema")
	compiled := 0
	compile := func(*budget) (plan, error) {
		compiled++
		return nil, failure
	}
	const schemas = 50
	padding := strings.Repeat(" ", 1<<20)
	for i := range schemas {
		key := planKey{text: strconv.Itoa(i) + padding}
		for range 2 {
			if _, err := plans.get(key, compile); !errors.Is(err, failure) {
				t.Fatalf("the error is %v", err)
			}
		}
	}
	if compiled != schemas {
		t.Errorf("%d schemas were compiled %d times", schemas, compiled)
	}
	if held := len(plans.plans) * len(padding); held > maxPlanBytes {
		t.Errorf("the cache holds %d bytes", held)
	}
}
