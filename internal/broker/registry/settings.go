package registry

import (
	"cmp"
	"errors"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// These are the modes.
const (
	readWrite = "READWRITE"
	readOnly  = "READONLY"
	// readOnlyOverride, as the registry's mode, wins over every subject's.
	readOnlyOverride = "READONLY_OVERRIDE"
	importing        = "IMPORT"
)

// modeOf returns the mode that applies to a subject.
func (c *call) modeOf(s catalog.Subject) string {
	if c.ReadOnly || s.Global.Mode == readOnlyOverride {
		return readOnlyOverride
	}
	return cmp.Or(s.Own.Mode, s.Global.Mode, readWrite)
}

var errServesThePast = refuse(codeNotPermitted, "This registry is in read-only mode, since its broker serves the past (--at).")

func (c *call) checkWritable(s catalog.Subject) error {
	mode := c.modeOf(s)
	switch {
	case c.ReadOnly:
		return errServesThePast
	case mode != readOnly && mode != readOnlyOverride:
		return nil
	case s.Name == catalog.GlobalSubject:
		return refuse(codeNotPermitted, "The registry is in read-only mode")
	default:
		return refuse(codeNotPermitted, "Subject %s is in read-only mode", s.Name)
	}
}

const defaultLevel = "BACKWARD"

// A config is the configuration of a subject or of the registry, as it is stored and shown. What has not been set is empty.
type config struct {
	Level string `json:"compatibilityLevel,omitempty"`
	configOptions
}

// configOptions are the fields that have the same names in a request.
type configOptions struct {
	Normalize *bool `json:"normalize,omitempty"`
	// Group names a property of metadata. Only versions that have the same value in it must be compatible.
	Group            string    `json:"compatibilityGroup,omitempty"`
	DefaultMetadata  *metadata `json:"defaultMetadata,omitempty"`
	OverrideMetadata *metadata `json:"overrideMetadata,omitempty"`
}

// configOf returns the configuration that applies to a subject: its own fields, and the registry's for the rest.
func configOf(s catalog.Subject) (config, error) {
	var own, global config
	err := errors.Join(decodeStored(s.Own.Config, &own), decodeStored(s.Global.Config, &global))
	return config{
		Level: cmp.Or(own.Level, global.Level, defaultLevel),
		configOptions: configOptions{
			Normalize:        cmp.Or(own.Normalize, global.Normalize),
			Group:            cmp.Or(own.Group, global.Group),
			DefaultMetadata:  cmp.Or(own.DefaultMetadata, global.DefaultMetadata),
			OverrideMetadata: cmp.Or(own.OverrideMetadata, global.OverrideMetadata),
		},
	}, err
}
