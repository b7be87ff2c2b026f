package schema

import (
	"fmt"
	"slices"
)

// maxProblems bounds the answer of Incompatibilities.
const maxProblems = 20

// Incompatibilities returns the reasons why reader cannot read what writer wrote, by the rules of Confluent's registry.
// It returns none if reader can. A new schema is backward compatible if it can read the old, and forward compatible if the old can read it.
//
// Each reason gives a path, the cause, and the name that Confluent's registry has for that kind of change, in which the writer's
// schema is the original and the reader's is the update.
func Incompatibilities(reader, writer *Schema) []string {
	var found problems
	switch {
	case reader.Kind != writer.Kind:
		return []string{fmt.Sprintf("the reader's schema is of type %s, and the writer's is of type %s", reader.Kind, writer.Kind)}
	case reader.Kind == Avro:
		found = avroProblems(reader.avroRoot, writer.avroRoot)
	case reader.Kind == Protobuf:
		found = protobufProblems(reader.Protobuf, writer.Protobuf)
	default:
		found = jsonProblems(reader.JSON, writer.JSON)
	}
	var reasons []string
	for _, p := range found {
		reasons = append(reasons, p.String())
	}
	return reasons
}

// A problem is one reason why a part of a schema cannot read its counterpart.
type problem struct {
	path  *pathStep // from the part
	code  string
	cause string
}

// A pathStep is the head of a path. Paths share their tails, since one problem may be reached in many ways.
type pathStep struct {
	name string
	next *pathStep
}

func (p problem) String() string {
	path := []byte("#")
	for step := p.path; step != nil; step = step.next {
		path = fmt.Appendf(path, "/%.200s", step.name)
	}
	if p.path == nil {
		path = append(path, '/')
	}
	return fmt.Sprintf("%s: %s (%s)", path, p.cause, p.code)
}

type problems []problem

func problemf(code, format string, args ...any) problems {
	return problems{{code: code, cause: fmt.Sprintf(format, args...)}}
}

// add appends problems that were found at the end of a path.
func (ps *problems) add(found problems, path ...string) {
	for _, p := range found {
		if len(*ps) == maxProblems {
			return
		}
		for _, name := range slices.Backward(path) {
			p.path = &pathStep{name: name, next: p.path}
		}
		*ps = append(*ps, p)
	}
}

// A comparison remembers the outcome for each pair of a reader's and a writer's parts, which ends recursion and keeps shared parts
// from costing exponential time.
//
// A pair that is met again while it is being compared is assumed to be compatible. If it then turns out not to be, every success
// since it was begun may rest on that assumption, and is forgotten. A failure never rests on one.
type comparison[T comparable] struct {
	outcomes  map[[2]T]problems
	successes [][2]T // in the order in which they were begun
	steps     int
	depth     int
}

// pairSteps is what remembering a pair costs, where looking at a field costs one step.
const pairSteps = 8

// compare returns the problems of a pair, which rules finds if they are not known.
func (c *comparison[T]) compare(reader, writer T, rules func(reader, writer T) problems) problems {
	pair := [2]T{reader, writer}
	if c.depth > maxComparisonDepth {
		c.steps = maxComparisonSteps
	}
	if !c.spend(1) {
		return nil
	}
	if found, known := c.outcomes[pair]; known {
		return found
	}
	if c.outcomes == nil {
		c.outcomes = map[[2]T]problems{}
	}
	c.spend(pairSteps)
	begun := len(c.successes)
	c.outcomes[pair] = nil
	c.successes = append(c.successes, pair)

	c.depth++
	found := rules(reader, writer)
	c.depth--
	if len(found) > 0 {
		for _, doubtful := range c.successes[begun:] {
			delete(c.outcomes, doubtful)
		}
		c.successes = c.successes[:begun]
		c.outcomes[pair] = found
	}
	return found
}

// spend counts work, and reports whether it is within the limit. Once it is not, the outcomes mean nothing.
func (c *comparison[T]) spend(steps int) bool {
	c.steps += steps
	return c.steps <= maxComparisonSteps
}

// conclude returns what was found, unless the comparison was cut short.
func (c *comparison[T]) conclude(found problems) problems {
	if !c.spend(0) {
		return problemf("TOO_COMPLEX", "the schemas are too complex to compare within %d steps and %d levels",
			maxComparisonSteps, maxComparisonDepth)
	}
	return found
}

// missingFrom returns the items of list that others lacks.
func missingFrom(others, list []string) []string {
	present := make(map[string]bool, len(others))
	for _, item := range others {
		present[item] = true
	}
	var missing []string
	for _, item := range list {
		if !present[item] {
			missing = append(missing, item)
		}
	}
	return missing
}
