package registry

import (
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// A schemaAnswer is a version with its schema.
type schemaAnswer struct {
	Subject    string          `json:"subject"`
	Version    int             `json:"version"`
	ID         int             `json:"id"`
	GUID       string          `json:"guid"`
	SchemaType schema.Kind     `json:"schemaType"`
	References []reference     `json:"references,omitempty"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	Schema     string          `json:"schema"`
	Timestamp  int64           `json:"ts"`
	Deleted    bool            `json:"deleted"`
	MaxID      int             `json:"maxId,omitempty"`
}

// describeVersion gives the schema in the format that the query asks for.
func (c *call) describeVersion(v catalog.SubjectVersion) (*schemaAnswer, error) {
	stored, err := c.schemaOf(v)
	if err != nil {
		return nil, err
	}
	answer := &schemaAnswer{
		Subject:    v.Subject,
		Version:    v.Version,
		ID:         v.ID,
		GUID:       guidOf(v.Digest),
		SchemaType: stored.Kind,
		References: referencesOf(stored),
		Metadata:   json.RawMessage(stored.Metadata),
		Timestamp:  v.CreatedAt,
		Deleted:    v.Deleted,
	}
	answer.Schema, err = c.formatted(stored)
	return answer, err
}

func referencesOf(stored catalog.Schema) (references []reference) {
	for _, r := range stored.References {
		references = append(references, reference(r))
	}
	return references
}

// checkFormat refuses the formats that Confluent's registry has and this one lacks. Both ignore a format that a kind does not have.
func (c *call) checkFormat(kind schema.Kind) error {
	if err := c.refuseParameters("findTags"); err != nil {
		return err
	}
	format := c.query.Get("format")
	if format == "logical" || (format == "ignore_extensions" && kind == schema.Protobuf) {
		return refuse(codeNotPermitted, "Yarder does not support format=%s.", format)
	}
	return nil
}

func (c *call) formatted(stored catalog.Schema) (string, error) {
	if err := c.checkFormat(stored.Kind); err != nil {
		return "", err
	}
	format := c.query.Get("format")
	switch {
	case format == "serialized" && stored.Kind == schema.Protobuf:
		parsed, err := c.parseStored(stored)
		if err != nil {
			return "", err
		}
		return parsed.Serialized(), nil
	case format == "resolved" && stored.Kind == schema.Avro && len(stored.References) > 0:
		return c.resolvedAvro(stored)
	default:
		return stored.Text, nil
	}
}

// resolvedAvro writes out what a schema refers to, so the client must be allowed to read that too.
func (c *call) resolvedAvro(stored catalog.Schema) (string, error) {
	parsed, err := schema.Parse(c.ctx, stored.Definition, authorizedSource{Source: NewSource(c.Catalog), call: c})
	if err != nil {
		return "", err
	}
	resolved, err := parsed.Avro.Root().Schema()
	if err != nil {
		return "", err
	}
	return resolved.String(), nil
}

const guidBytes = 16

func guidOf(digest string) string {
	text := hex.EncodeToString([]byte(digest))
	return strings.Join([]string{text[:8], text[8:12], text[12:16], text[16:20], text[20:]}, "-")
}

// digestOf returns "" for what is no GUID.
func digestOf(guid string) string {
	digest, err := hex.DecodeString(strings.ReplaceAll(guid, "-", ""))
	if err != nil {
		return ""
	}
	return string(digest)
}
