package registry

import (
	"errors"
	"fmt"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// A level says what a new schema is checked for. Backward is that it reads what earlier ones wrote, and forward that
// they read what it writes. Unless the level is transitive, only the latest version is compared with.
type level struct{ backward, forward, transitive bool }

var levels = map[string]level{
	"NONE":                {},
	"BACKWARD":            {backward: true},
	"BACKWARD_TRANSITIVE": {backward: true, transitive: true},
	"FORWARD":             {forward: true},
	"FORWARD_TRANSITIVE":  {forward: true, transitive: true},
	"FULL":                {backward: true, forward: true},
	"FULL_TRANSITIVE":     {backward: true, forward: true, transitive: true},
}

// incompatibilities returns why a proposal may not follow the versions. It stops at the newest one that stands in the way.
func (c *call) incompatibilities(p *proposal, versions []catalog.SubjectVersion) ([]string, error) {
	level := levels[p.config.Level]
	if !level.backward && !level.forward {
		return nil, nil
	}
	for _, v := range slices.Backward(versions) {
		stored, err := c.schemaOf(v)
		if err != nil {
			return nil, err
		}
		inGroup, err := p.isInGroupOf(stored)
		if err != nil {
			return nil, err
		}
		if !inGroup {
			continue
		}
		earlier, err := c.parseStored(stored)
		if err != nil {
			return nil, err
		}

		if reasons := level.compare(p.parsed, earlier); len(reasons) > 0 {
			return append(reasons, fmt.Sprintf("{oldSchemaVersion: %d}", v.Version), fmt.Sprintf("{compatibility: '%s'}", p.config.Level)), nil
		}
		if !level.transitive {
			break
		}
	}
	return nil, nil
}

func (l level) compare(proposed, earlier *schema.Schema) (reasons []string) {
	if l.backward {
		reasons = schema.Incompatibilities(proposed, earlier)
	}
	if l.forward {
		reasons = append(reasons, schema.Incompatibilities(earlier, proposed)...)
	}
	return reasons
}

func (p *proposal) isInGroupOf(stored catalog.Schema) (bool, error) {
	if p.config.Group == "" {
		return true, nil
	}
	var other metadata
	err := decodeStored(stored.Metadata, &other)
	return other.Properties[p.config.Group] == p.completed.Properties[p.config.Group], err
}

type verdict struct {
	IsCompatible bool     `json:"is_compatible"`
	Messages     []string `json:"messages,omitzero"`
}

func (c *call) testAgainstSubject() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	return c.testAgainst(s, s.Live())
}

func (c *call) testAgainstVersion() (any, error) {
	number, err := c.version()
	if err != nil {
		return nil, err
	}
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	v, found := findVersion(s.Live(), number)
	switch {
	case found:
		return c.testAgainst(s, []catalog.SubjectVersion{v})
	case number == schema.Latest:
		return c.testAgainst(s, nil)
	default:
		return nil, versionNotFound(number)
	}
}

func (c *call) testAgainst(s catalog.Subject, versions []catalog.SubjectVersion) (any, error) {
	p, err := c.readProposal(s)
	if invalid, ok := errors.AsType[*schema.InvalidError](err); ok && c.flag("verbose") {
		return verdict{Messages: []string{refusalOf(invalid).Message}}, nil
	}
	if err != nil {
		return nil, err
	}
	reasons, err := c.incompatibilities(p, versions)
	if err != nil {
		return nil, err
	}
	answer := verdict{IsCompatible: len(reasons) == 0}
	if c.flag("verbose") {
		answer.Messages = append([]string{}, reasons...)
	}
	return answer, nil
}
