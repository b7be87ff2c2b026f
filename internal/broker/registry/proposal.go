package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// maxReferences bounds the references that one request lists.
const maxReferences = 1000

// A schemaRequest is the body of a registration, a look-up or a test of compatibility.
type schemaRequest struct {
	Schema     string      `json:"schema"`
	SchemaType schema.Kind `json:"schemaType"`
	References []reference `json:"references"`
	Metadata   *metadata   `json:"metadata"`
	// Clients write 0 or -1 for no id. A Version of -1 asks for the one after the latest, unless the latest is the same schema.
	ID      int32 `json:"id"`
	Version int32 `json:"version"`

	// These are read only to be refused.
	RuleSet             map[string][]json.RawMessage `json:"ruleSet"`
	SchemaTagsToAdd     []json.RawMessage            `json:"schemaTagsToAdd"`
	SchemaTagsToRemove  []json.RawMessage            `json:"schemaTagsToRemove"`
	PropagateSchemaTags bool                         `json:"propagateSchemaTags"`
}

type reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

func (r *schemaRequest) check() error {
	for _, rules := range r.RuleSet {
		if len(rules) > 0 {
			return refuse(codeInvalidRuleSet, "Yarder does not support rule sets.")
		}
	}
	switch {
	case len(r.SchemaTagsToAdd) > 0, len(r.SchemaTagsToRemove) > 0, r.PropagateSchemaTags:
		return refuse(codeNotPermitted, "Yarder does not edit the tags in a schema. Write them in the schema itself.")
	case len(r.Schema) > schema.MaxTextBytes:
		return schemaTooLarge(len(r.Schema))
	case len(r.References) > maxReferences:
		return refuse(codeTooLarge, "The schema has more than %d references.", maxReferences)
	case r.Version < schema.Latest:
		return refuse(codeInvalidVersion, "The specified version '%d' is not a valid version id.", r.Version)
	default:
		return nil
	}
}

func schemaTooLarge(size int) error {
	return refuse(codeTooLarge, "The schema is too large: it takes %d bytes, and the limit is %d.", size, schema.MaxTextBytes)
}

// A proposal is the schema of a request, parsed, and in the form in which it would be stored under a subject.
type proposal struct {
	// id and version are 0 unless the request names them.
	id, version int
	config      config

	parsed     *schema.Schema
	definition schema.Definition
	// definitionHash saves hashing the text again for each version that the proposal is compared with.
	definitionHash [sha256.Size]byte
	referred       []catalog.SubjectVersion
	// given is the request's metadata. completed also has what comes from the latest version and from the configuration.
	given, completed metadata
}

// readProposal reads the request's body as a schema for the subject s.
func (c *call) readProposal(s catalog.Subject) (p *proposal, err error) {
	var request schemaRequest
	if err := c.decodeBody(&request); err != nil {
		return nil, err
	}
	if err := request.check(); err != nil {
		return nil, err
	}
	p = &proposal{id: max(int(request.ID), 0), version: int(request.Version), given: mergeMetadata(request.Metadata)}
	p.config, err = configOf(s)
	if err != nil {
		return nil, err
	}

	// An import is stored as it comes. Anything else takes what it leaves out from the latest version.
	p.completed = p.given
	if p.id == 0 {
		if err := c.inherit(&request, s); err != nil {
			return nil, err
		}
		p.completed = mergeMetadata(p.config.DefaultMetadata, request.Metadata, p.config.OverrideMetadata)
	}
	if len(encodeStored(p.completed)) > maxMetadataBytes {
		return nil, refuse(codeTooLarge, "A schema's metadata may have at most %d bytes.", maxMetadataBytes)
	}
	return p, c.parseProposal(p, request)
}

// inherit gives a request the metadata of the subject's latest version if it has none, or its schema if it has only metadata.
func (c *call) inherit(request *schemaRequest, s catalog.Subject) error {
	v, found := findVersion(s.Live(), schema.Latest)
	hasOnlyMetadata := request.Metadata != nil && strings.TrimSpace(request.Schema) == ""
	if !found || (request.Metadata != nil && !hasOnlyMetadata) {
		return nil
	}
	latest, err := c.schemaOf(v)
	if err != nil {
		return err
	}
	if !hasOnlyMetadata {
		return decodeStored(latest.Metadata, &request.Metadata)
	}
	request.Schema = latest.Text
	request.SchemaType = latest.Kind
	request.References = referencesOf(latest)
	return nil
}

var errEmptySchema = invalidSchema("Empty schema")

func invalidSchema(format string, args ...any) error {
	return &schema.InvalidError{Err: fmt.Errorf(format, args...)}
}

func (c *call) parseProposal(p *proposal, request schemaRequest) (err error) {
	if strings.TrimSpace(request.Schema) == "" {
		return errEmptySchema
	}
	d := schema.Definition{Kind: cmp.Or(request.SchemaType, schema.Avro), Text: request.Schema}
	for _, r := range request.References {
		v, err := c.findReferred(r, p.id > 0)
		if err != nil {
			return err
		}
		p.referred = append(p.referred, v)
		d.References = append(d.References, schema.Reference{Name: r.Name, Subject: v.Subject, Version: v.Version})
	}
	p.parsed, err = schema.Parse(c.ctx, d, authorizedSource{Source: NewSource(c.Catalog), call: c})
	if err != nil {
		return err
	}

	if c.flag("normalize") || (p.config.Normalize != nil && *p.config.Normalize) {
		d.Text = p.parsed.Normalized()
		d.References = sortedReferences(d.References)
	} else {
		d.Text = p.parsed.Canonical()
	}
	if len(d.Text) > schema.MaxTextBytes {
		return schemaTooLarge(len(d.Text))
	}
	p.definition = d
	p.definitionHash = hashDefinition(d)
	return nil
}

func sortedReferences(references []schema.Reference) []schema.Reference {
	return slices.Compact(slices.SortedFunc(slices.Values(references), func(a, b schema.Reference) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Version, b.Version))
	}))
}

// findReferred returns the version that a reference names. Only an import may name one that has been soft-deleted.
func (c *call) findReferred(r reference, isImport bool) (v catalog.SubjectVersion, err error) {
	name, err := subjectName(r.Subject)
	if err != nil {
		return v, err
	}
	if name == "" || r.Name == "" {
		return v, invalidSchema("a reference needs a name, a subject and a version")
	}
	if err := c.authorize(auth.Describe, name); err != nil {
		return v, err
	}
	s, err := c.Catalog.Subject(c.ctx, name)
	if err != nil {
		return v, err
	}
	versions := s.Live()
	if isImport && r.Version != schema.Latest {
		versions = s.Versions
	}
	v, found := findVersion(versions, r.Version)
	if !found {
		return v, invalidSchema("No schema reference found for subject %q and version %d", name, r.Version)
	}
	return v, nil
}

// An authorizedSource keeps a client from learning, by way of references of references, about subjects that it may not read.
type authorizedSource struct {
	schema.Source
	call *call
}

func (s authorizedSource) BySubject(ctx context.Context, subject string, version int) (int, schema.Definition, error) {
	if err := s.call.authorize(auth.Describe, subject); err != nil {
		return 0, schema.Definition{}, err
	}
	return s.Source.BySubject(ctx, subject, version)
}

// hashDefinition and digest are a stored format. If they changed, a schema that is registered again would get a second id.
func hashDefinition(d schema.Definition) (sum [sha256.Size]byte) {
	fields := []string{string(d.Kind), d.Text}
	for _, r := range d.References {
		fields = append(fields, r.Name, r.Subject, strconv.Itoa(r.Version))
	}
	hash := sha256.New()
	for _, field := range fields {
		fmt.Fprintf(hash, "%d:%s", len(field), field)
	}
	hash.Sum(sum[:0])
	return sum
}

// digest returns that of the proposal with some metadata. It is as long as the GUID that the API shows it as.
func (p *proposal) digest(m metadata) string {
	sum := sha256.Sum256(append(p.definitionHash[:], encodeStored(m)...))
	return string(sum[:guidBytes])
}

// matches reports whether a version has the proposal's schema. The property that repeats a version's number may be missing from either.
func (p *proposal) matches(v catalog.SubjectVersion) bool {
	if asked := p.given.Properties[versionProperty]; asked != "" && string(asked) != strconv.Itoa(v.Version) {
		return v.Digest == p.digest(p.given)
	}
	candidates := []metadata{p.completed}
	if p.config.DefaultMetadata == nil && p.config.OverrideMetadata == nil {
		candidates = append(candidates, p.given)
	}
	return slices.ContainsFunc(candidates, func(m metadata) bool {
		return v.Digest == p.digest(m.withoutVersion()) || v.Digest == p.digest(m.withVersion(v.Version))
	})
}

// findMatch returns the newest of the versions that has the proposal's schema.
func (c *call) findMatch(p *proposal, versions []catalog.SubjectVersion) (match catalog.SubjectVersion, found bool, err error) {
	for _, v := range slices.Backward(versions) {
		if err := c.ctx.Err(); err != nil {
			return match, false, err
		}
		if p.matches(v) {
			return v, true, nil
		}
	}
	if p.definition.Kind != schema.Avro || len(p.definition.References) > 0 || p.id > 0 {
		return match, false, nil
	}
	return c.findInlinedAvro(p, versions)
}

// findInlinedAvro is for Avro's serializers, which know a schema only with all that it refers to written out in it.
func (c *call) findInlinedAvro(p *proposal, versions []catalog.SubjectVersion) (match catalog.SubjectVersion, found bool, err error) {
	for _, v := range slices.Backward(versions) {
		if !v.HasReferences {
			continue
		}
		stored, err := c.schemaOf(v)
		if err != nil {
			return match, false, err
		}
		sameMetadata := stored.Metadata == encodeStored(p.given) || stored.Metadata == encodeStored(p.completed)
		if stored.Kind != schema.Avro || !sameMetadata {
			continue
		}
		parsed, err := c.parseStored(stored)
		if err != nil {
			return match, false, err
		}
		if reflect.DeepEqual(parsed.Avro.Root(), p.parsed.Avro.Root()) {
			return v, true, nil
		}
	}
	return match, false, nil
}

// schemaOf returns the schema of a version that has been read earlier.
func (c *call) schemaOf(v catalog.SubjectVersion) (catalog.Schema, error) {
	stored, err := c.Catalog.Schema(c.ctx, v.ID)
	if errors.Is(err, schema.ErrNotFound) || (err == nil && stored.Digest != v.Digest) {
		return stored, catalog.ErrSubjectChanged
	}
	return stored, err
}

func (c *call) parseStored(stored catalog.Schema) (*schema.Schema, error) {
	parsed, err := schema.Parse(c.ctx, stored.Definition, NewSource(c.Catalog))
	if invalid, ok := errors.AsType[*schema.InvalidError](err); ok {
		// The cause is not wrapped, since it would blame the client's schema.
		return nil, fmt.Errorf("the stored schema %d cannot be parsed: %s", stored.ID, invalid.Error())
	}
	return parsed, err
}
