package records

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

const (
	// faultPause is how long a schema is not asked for again after the registry has failed, or each record would wait for it.
	faultPause = 30 * time.Second
	maxFaults  = 1000
)

// Decoded is a key or a value as its schema gives it. It has either JSON or an Error.
type Decoded struct {
	// SchemaID is 0 if the bytes name no schema.
	SchemaID int             `json:"schemaId,omitempty"`
	JSON     json.RawMessage `json:"json,omitempty"`
	Error    string          `json:"error,omitempty"`
}

// A Decoder decodes keys and values by the schemas that they name. It is for one goroutine.
type Decoder struct {
	schemas *schema.Cache
	faults  map[int]fault // by the schema's id
}

type fault struct {
	reason string
	until  time.Time
}

// NewDecoder returns a Decoder that gets schemas from a registry.
func NewDecoder(registry schema.Source) *Decoder {
	return &Decoder{schemas: schema.NewCache(registry), faults: map[int]fault{}}
}

// Decode returns nil for null.
func (d *Decoder) Decode(ctx context.Context, data []byte) *Decoded {
	if data == nil {
		return nil
	}
	id, payload, err := schema.SplitID(data)
	// No schema has the id 0, and every small number that is written in eight bytes seems to name it.
	if err != nil || id == 0 {
		return &Decoded{Error: "it does not begin with a schema's id"}
	}
	if last := d.faults[id]; time.Now().Before(last.until) {
		return &Decoded{SchemaID: id, Error: last.reason}
	}

	s, err := d.schemas.ByID(ctx, id)
	if err != nil {
		d.noteFailure(id, err)
		return &Decoded{SchemaID: id, Error: err.Error()}
	}
	text, err := s.DecodeToJSON(payload)
	if err != nil {
		return &Decoded{SchemaID: id, Error: err.Error()}
	}
	return &Decoded{SchemaID: id, JSON: text}
}

func (d *Decoder) noteFailure(id int, err error) {
	if errors.Is(err, schema.ErrNotFound) {
		// That answer was quick, and the schema may be on its way.
		return
	}
	if len(d.faults) == maxFaults {
		clear(d.faults)
	}
	d.faults[id] = fault{reason: err.Error(), until: time.Now().Add(faultPause)}
}
