package migrate

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/migration"
)

const (
	// settingsVersion is that of the JSON of settings, secrets and reports.
	settingsVersion = 1
	maxRules        = 1000
)

// settings are what the catalog stores of a source, and the bucket's journal too. They hold no secret.
type settings struct {
	Version int `json:"version"`
	// Brokers is empty if there is no Kafka to ask.
	Brokers []string `json:"brokers,omitempty"`
	// Rules say what becomes of a topic of the source that has no copy yet. The last that matches decides.
	Rules          []rule `json:"rules"`
	BytesPerSecond int64  `json:"bytesPerSecond,omitempty"`
	ACLs           bool   `json:"acls,omitempty"`
	// Store is the id of the bucket whose segments are adopted, or 0.
	Store int64 `json:"store,omitempty"`
	// HasSecrets tells a source that needs no secrets from one whose secrets a restore has lost.
	HasSecrets bool `json:"hasSecrets,omitempty"`
}

// secrets are stored apart from the settings, and never leave the catalog.
type secrets struct {
	Version    int                 `json:"version"`
	Properties map[string]string   `json:"properties,omitempty"`
	Registry   *migration.Registry `json:"registry,omitempty"`
}

// A rule is the --topics of one command.
type rule struct {
	migration.Selection
	Command command `json:"command"`

	pattern *regexp.Regexp
}

type command string

const (
	started  command = "start"
	finished command = "finish"
	aborted  command = "abort"
)

// decodeSettings returns empty settings for a source that does not exist yet.
func decodeSettings(data []byte) (s settings, err error) {
	s.Version = settingsVersion
	if data == nil {
		return s, nil
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return s, fmt.Errorf("read a migration's settings: %w", err)
	}
	if s.Version != settingsVersion {
		return s, fmt.Errorf("a migration's settings have version %d, and this release reads %d", s.Version, settingsVersion)
	}
	for i := range s.Rules {
		s.Rules[i].pattern, err = s.Rules[i].Pattern()
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

// addRule puts a rule last, in the place of an earlier one that is the same.
func (s *settings) addRule(selection migration.Selection, c command) error {
	s.Rules = slices.DeleteFunc(s.Rules, func(r rule) bool { return r.Selection == selection && r.Command == c })
	if c == started && len(s.Rules) >= maxRules {
		return fmt.Errorf("a migration remembers at most %d patterns; run `yarder migrate forget` once its topics are finished", maxRules)
	}
	s.Rules = append(s.Rules, rule{Selection: selection, Command: c})
	return nil
}

// commandFor returns the last command that selected a topic since a start did, or "" if no start has.
func (s *settings) commandFor(name string) (last command) {
	for _, r := range s.Rules {
		if r.pattern.MatchString(name) && (r.Command == started || last != "") {
			last = r.Command
		}
	}
	return last
}
