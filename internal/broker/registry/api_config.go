package registry

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// A configUpdate is the body of PUT /config, and its answer.
type configUpdate struct {
	Level string `json:"compatibility,omitempty"`
	configOptions
}

// unsupportedConfig has the other fields of Confluent's configuration, each with the value that asks for nothing.
var unsupportedConfig = []struct{ name, harmless string }{
	{"alias", `""`},
	{"aliasForDeks", `""`},
	{"compatibilityPolicy", `"STRICT"`},
	{"validateFields", "false"},
	{"validateNewSchemas", "true"},
	{"validateRules", "false"},
	{"defaultRuleSet", "{}"},
	{"overrideRuleSet", "{}"},
}

// unsupportedIn returns the names of those fields of a configuration that ask for something that this registry lacks.
func unsupportedIn(fields map[string]json.RawMessage) (names []string) {
	for _, field := range unsupportedConfig {
		value := string(fields[field.name])
		if value != "" && value != "null" && value != field.harmless {
			names = append(names, field.name)
		}
	}
	return names
}

func (c *call) getConfig() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	if c.name == catalog.GlobalSubject || c.flag("defaultToGlobal") {
		return configOf(s)
	}
	if s.Own.Config == "" {
		return nil, refuse(codeNoSubjectConfig, "Subject '%s' does not have subject-level compatibility configured", c.name)
	}
	return json.RawMessage(s.Own.Config), nil
}

// putConfig keeps the fields that the request leaves out.
func (c *call) putConfig() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	var own config
	if err := decodeStored(s.Own.Config, &own); err != nil {
		return nil, err
	}
	if err := c.updateConfig(&own); err != nil {
		return nil, err
	}
	if err := c.checkWritable(s); err != nil {
		return nil, err
	}

	settings := catalog.SubjectSettings{Mode: s.Own.Mode, Config: encodeStored(own)}
	if len(settings.Config) > maxMetadataBytes {
		return nil, refuse(codeNotPermitted, "A configuration may have at most %d bytes.", maxMetadataBytes)
	}
	return configUpdate(own), c.Catalog.SetSubjectSettings(c.ctx, s, settings, false)
}

// updateConfig sets the fields that the request's body has. One that is null there is removed.
func (c *call) updateConfig(own *config) error {
	var fields map[string]json.RawMessage
	if err := c.decodeBody(&fields); err != nil {
		return err
	}
	if names := unsupportedIn(fields); len(names) > 0 {
		return refuse(codeNotPermitted, "Yarder does not support the configuration %s.", names[0])
	}
	var update struct {
		config
		// A request names the level otherwise than an answer does. Either name is taken.
		Compatibility string `json:"compatibility"`
	}
	if err := c.decodeBody(&update); err != nil {
		return err
	}

	level := strings.ToUpper(cmp.Or(update.Compatibility, update.Level))
	_, known := levels[level]
	switch given := string(fields["compatibility"]); {
	case known, level == "" && given == "null":
		own.Level = level
	case level != "", given != "":
		return refuse(codeInvalidLevel, "Invalid compatibility level. Valid values are none, backward, forward, full, "+
			"backward_transitive, forward_transitive, and full_transitive")
	}
	if fields["normalize"] != nil {
		own.Normalize = update.Normalize
	}
	if fields["compatibilityGroup"] != nil {
		own.Group = update.Group
	}
	if fields["defaultMetadata"] != nil {
		own.DefaultMetadata = update.DefaultMetadata
	}
	if fields["overrideMetadata"] != nil {
		own.OverrideMetadata = update.OverrideMetadata
	}
	return nil
}

// deleteConfig answers with what it has deleted.
func (c *call) deleteConfig() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	var deleted config
	switch {
	case c.name == catalog.GlobalSubject:
		deleted, err = configOf(s)
	case s.Own.Config == "":
		err = subjectNotFound(c.name)
	default:
		err = decodeStored(s.Own.Config, &deleted)
	}
	if err != nil {
		return nil, err
	}
	if err := c.checkWritable(s); err != nil {
		return nil, err
	}
	return deleted, c.Catalog.SetSubjectSettings(c.ctx, s, catalog.SubjectSettings{Mode: s.Own.Mode}, false)
}
