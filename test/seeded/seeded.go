// Package seeded makes the property tests of a package that imports it repeat
// the same cases on every run. -rapid.seed=N tries others.
package seeded

import (
	"flag"
	"strconv"
	"testing"

	_ "pgregory.net/rapid" // defines the flags
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// Cases limits a test whose cases are slow to n of them, unless -rapid.checks is given.
func Cases(t *testing.T, n int) {
	checks := flag.Lookup("rapid.checks")
	if checks.Value.String() != checks.DefValue {
		return
	}
	// Set cannot fail, because both values are numbers.
	_ = checks.Value.Set(strconv.Itoa(n))
	t.Cleanup(func() { _ = checks.Value.Set(checks.DefValue) })
}
