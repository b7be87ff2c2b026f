package migration

import (
	"errors"
	"fmt"
	"regexp"
)

const maxPatternLength = 10_000

// Pattern compiles the selection, so that it matches only whole names.
func (s Selection) Pattern() (*regexp.Regexp, error) {
	switch {
	case s.Topics == "":
		return nil, errors.New("--topics is empty; give a regular expression, such as 'orders|payments' or '.*'")
	case len(s.Topics) > maxPatternLength:
		return nil, fmt.Errorf("--topics has %d bytes, and may have %d", len(s.Topics), maxPatternLength)
	}
	// Compiled alone first, a stray parenthesis cannot close the group below.
	if _, err := regexp.Compile(s.Topics); err != nil {
		return nil, fmt.Errorf("--topics is a regular expression, such as 'orders|payments' or '.*': %w", err)
	}
	return regexp.Compile("^(?:" + s.Topics + ")$")
}
