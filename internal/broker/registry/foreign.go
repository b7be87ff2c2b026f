package registry

// This file puts what another registry answers into the form that this one stores, for a migration.
// What this registry would refuse from a client is a *schema.InvalidError here.

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// CheckForeignSubject fails for the name of a subject that this registry cannot have.
func CheckForeignSubject(text string) error {
	name, err := subjectName(text)
	switch {
	case err != nil:
		return &schema.InvalidError{Err: err}
	case name != text || name == catalog.GlobalSubject:
		return invalidSchema("The specified subject %.200q is not valid.", text)
	default:
		return nil
	}
}

// A ForeignVersion is another registry's answer to GET /subjects/S/versions/V.
type ForeignVersion struct {
	request schemaRequest
}

// UnmarshalJSON takes the answer's body.
func (v *ForeignVersion) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &v.request) }

// ID returns the id of the version's schema.
func (v *ForeignVersion) ID() int { return int(v.request.ID) }

// Definition returns the schema as the other registry wrote it.
func (v *ForeignVersion) Definition() schema.Definition {
	d := schema.Definition{Kind: cmp.Or(v.request.SchemaType, schema.Avro), Text: v.request.Schema}
	for _, r := range v.request.References {
		r.Subject = strings.TrimPrefix(r.Subject, defaultContext)
		d.References = append(d.References, schema.Reference(r))
	}
	return d
}

// Stored returns the schema as an import stores it, so that a client that registers it again gets the same id.
// references is the registry that the version comes from.
func (v *ForeignVersion) Stored(ctx context.Context, references schema.Source) (catalog.Schema, error) {
	if err := v.request.check(); err != nil {
		return catalog.Schema{}, &schema.InvalidError{Err: err}
	}
	d := v.Definition()
	m := mergeMetadata(v.request.Metadata)
	switch {
	case v.ID() <= 0:
		return catalog.Schema{}, invalidSchema("it has no id")
	case strings.TrimSpace(d.Text) == "":
		return catalog.Schema{}, errEmptySchema
	case len(encodeStored(m)) > maxMetadataBytes:
		return catalog.Schema{}, invalidSchema("A schema's metadata may have at most %d bytes.", maxMetadataBytes)
	}

	parsed, err := schema.Parse(ctx, d, references)
	if err != nil {
		return catalog.Schema{}, err
	}
	d.Text = parsed.Canonical()
	if len(d.Text) > schema.MaxTextBytes {
		return catalog.Schema{}, &schema.InvalidError{Err: schemaTooLarge(len(d.Text))}
	}
	p := proposal{definitionHash: hashDefinition(d)}
	return catalog.Schema{ID: v.ID(), Digest: p.digest(m), Definition: d, Metadata: encodeStored(m)}, nil
}

// ForeignConfig takes another registry's answer to GET /config or /config/S. It returns the part that this registry supports,
// as catalog.SubjectSettings holds it, and the names of the fields that are set there and have no effect here.
func ForeignConfig(answer []byte) (stored string, unsupported []string, err error) {
	var own config
	var fields map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(answer, &own), json.Unmarshal(answer, &fields)); err != nil {
		return "", nil, invalidSchema("its configuration cannot be read: %w", err)
	}
	if _, known := levels[own.Level]; !known && own.Level != "" {
		return "", nil, invalidSchema("Yarder does not have the compatibility level %.40q", own.Level)
	}
	stored = encodeStored(own)
	if len(stored) > maxMetadataBytes {
		return "", nil, invalidSchema("A configuration may have at most %d bytes.", maxMetadataBytes)
	}
	return stored, unsupportedIn(fields), nil
}
