package console

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/monitor"
)

const (
	// A key or a value can be decoded only as a whole, so one that names a schema is kept if it has at most
	// decodedPerShown times the bytes that would be shown of it.
	decodedPerShown = 32
	// schemasTime is how long one page waits for its records' schemas. After that it shows their bytes.
	schemasTime = 5 * time.Second
)

// An encoding is what is known of a key or a value that begins with a schema's id.
type encoding struct {
	ID int
	// URL is the schema's page, if it has one.
	URL string
	// Decoded is the beginning of the JSON. If it is nil, Reason says why.
	Decoded *field
	Reason  string

	whole    []byte // nil if it is too large
	maxBytes int
}

// newEncodedField is newField for a key or a value, which may name a schema.
func newEncodedField(data []byte, maxBytes int) field {
	f := newField(data, maxBytes)
	// No schema has the id 0, and every small number that is written in eight bytes seems to name it.
	if id, _, err := schema.SplitID(data); err == nil && id != 0 {
		f.Schema = &encoding{ID: id, maxBytes: maxBytes}
		if len(data) <= decodedPerShown*maxBytes {
			f.Schema.whole = bytes.Clone(data)
		}
	}
	return f
}

// decodeRecords decodes the keys and the values of a page's records by their schemas.
func (v *visit) decodeRecords(records []record) {
	ctx, cancel := context.WithTimeout(v.ctx, schemasTime)
	defer cancel()
	found := map[int]visibleSchema{}
	for _, r := range records {
		for _, e := range []*encoding{r.Key.Schema, r.Value.Schema} {
			if e == nil {
				continue
			}
			if _, ok := found[e.ID]; !ok {
				found[e.ID] = v.findSchema(ctx, e.ID)
			}
			e.decode(found[e.ID])
		}
	}
}

// A visibleSchema is a schema that the visitor may see, or else the reason why there is none.
type visibleSchema struct {
	schema *schema.Schema
	url    string
	reason string
}

// findSchema applies the rule of the registry's API: the visitor must be able to describe one of the schema's subjects.
// The right to read the record is not enough, since whoever may write to a topic can make a record name any schema.
// Another registry's schemas have no ACLs here.
func (v *visit) findSchema(ctx context.Context, id int) visibleSchema {
	const hidden = "the registry has no such schema, or none that you may describe"
	var found visibleSchema
	if !v.b.RemoteSchemas {
		versions, err := v.b.Catalog.VersionsOfSchema(ctx, id)
		if err != nil {
			return visibleSchema{reason: v.cause(err)}
		}
		for _, version := range versions {
			if v.may(auth.Describe, registry.Resource(version.Subject)) {
				found.url = subjectURL(version.Subject, version.Version)
				break
			}
		}
		if found.url == "" {
			return visibleSchema{reason: hidden}
		}
	}

	var err error
	found.schema, err = v.b.Schemas.ByID(ctx, id)
	invalid, isInvalid := errors.AsType[*schema.InvalidError](err)
	switch {
	case err == nil:
	case errors.Is(err, schema.ErrNotFound):
		found.reason = schema.ErrNotFound.Error()
	case isInvalid:
		found.reason = "the schema is not valid: " + invalid.Error()
	case v.mayDescribeCluster():
		found.reason = err.Error()
	default:
		// The error may name hosts.
		found.reason = "the schema cannot be read for now"
	}
	return found
}

func (e *encoding) decode(by visibleSchema) {
	e.URL = by.url
	e.Reason = monitor.Visible(by.reason)
	if by.schema == nil {
		return
	}
	if e.whole == nil {
		e.Reason = fmt.Sprintf("this page decodes up to %d KiB", decodedPerShown*e.maxBytes>>10)
		return
	}
	_, payload, _ := schema.SplitID(e.whole) // It succeeded in newEncodedField.
	text, err := by.schema.DecodeToJSON(payload)
	if err != nil {
		e.Reason = monitor.Visible(err.Error())
		return
	}
	e.Decoded = new(newField(text, e.maxBytes))
}
