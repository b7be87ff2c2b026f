package consumer

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file turns the members' regular expressions into topics.

// compilePattern returns an expression that must match a whole name. Go's syntax is RE2, as Kafka's is.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	const maxPattern = 64 << 10
	if len(pattern) > maxPattern {
		return nil, kafkaerr.New(kerr.InvalidRegularExpression, "the regular expression has more than %d bytes", maxPattern)
	}
	// It is compiled alone first, since the parentheses around it could make a wrong one right.
	_, err := regexp.Compile(pattern)
	var whole *regexp.Regexp
	if err == nil {
		whole, err = regexp.Compile("^(?:" + pattern + ")$")
	}
	if err != nil {
		return nil, kafkaerr.New(kerr.InvalidRegularExpression, "%v", err)
	}
	return whole, nil
}

// namesMatching returns the names of the topics that match a pattern, in order.
func (g *Group) namesMatching(pattern string) (names []string) {
	if pattern == "" {
		return nil
	}
	compiled, err := compilePattern(pattern)
	if err != nil {
		// It was checked when the member sent it.
		return nil
	}
	for _, t := range g.topics.All() {
		if compiled.MatchString(t.Name) {
			names = append(names, t.Name)
		}
	}
	return names
}

// describable returns those of some topics that the member may see.
func (m *Member) describable(names []string) (allowed []string) {
	for _, name := range names {
		if m.mayDescribe(name) {
			allowed = append(allowed, name)
		}
	}
	return allowed
}

// updateMatches matches the pattern of a member that has sent a heartbeat, if that is due.
func (g *Group) updateMatches(m, before *Member, isJoin bool) {
	if isJoin && g.getsNamedTopicsFirst(m, before) {
		m.isMatchStale = true
		return
	}
	// A join may come from another client than the member's last heartbeat did, with other rights.
	if isJoin || m.Pattern != before.Pattern || m.isMatchStale {
		m.Matched = m.describable(g.namesMatching(m.Pattern))
		m.isMatchStale = false
	}
}

// getsNamedTopicsFirst reports whether a joiner's pattern waits for its second heartbeat. Kafka matches a pattern that is new to a group
// in the background, so a member that also names topics sees two assignments, first of those and then of the rest.
func (g *Group) getsNamedTopicsFirst(m, before *Member) bool {
	if len(m.Topics) == 0 || m.Pattern == "" || before.Pattern != "" {
		return false
	}
	for _, other := range g.members {
		if other != m && other.Pattern == m.Pattern {
			return false
		}
	}
	return true
}

// matchAllPatterns follows a change of the topics, or of the rights to them. If each member found a new topic only at its own
// heartbeat, the first would be given all of its partitions, and would have to give some up to each of the others in turn.
func (g *Group) matchAllPatterns() (hasChanged bool) {
	byPattern := map[string][]string{}
	for _, m := range g.members {
		if m.Pattern == "" || m.isMatchStale {
			continue
		}
		names, isKnown := byPattern[m.Pattern]
		if !isKnown {
			names = g.namesMatching(m.Pattern)
			byPattern[m.Pattern] = names
		}

		matched := m.describable(names)
		if !slices.Equal(matched, m.Matched) {
			m.Matched = matched
			g.changed[m.ID] = true
			hasChanged = true
		}
	}
	return hasChanged
}
