package rows

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/decode"
	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Converter holds what the builders of one table share: its settings and its schema. It is safe for concurrent use.
type Converter struct {
	rules rules
	plans *decode.Plans
	// unusable is why no row can be added to the table, if that is so.
	unusable error

	// mu is held from reading the schema in order to evolve it until the result is stored, so that no field id is given twice.
	mu     sync.Mutex
	lastID int
	layout atomic.Pointer[layout]
}

// NewConverter returns a converter for a table that has the schema current, which is nil for a new table. New fields get ids above
// lastColumnID.
func NewConverter(settings topic.Table, schemas *schema.Cache, current *iceberg.Schema, lastColumnID int) *Converter {
	c := &Converter{rules: newRules(settings), plans: decode.NewPlans(schemas), lastID: lastColumnID}
	if current != nil {
		c.lastID = max(c.lastID, current.HighestFieldID())
		l, err := newLayout(current, c.rules.reserved)
		if err != nil {
			l = &layout{iceberg: current}
		}
		c.layout.Store(l)
		c.unusable = err
	}
	return c
}

// Schema returns the table's schema, evolved by every record that a builder has taken. It is nil until a new table has a row.
func (c *Converter) Schema() *iceberg.Schema {
	if l := c.layout.Load(); l != nil {
		return l.iceberg
	}
	return nil
}

// A Builder collects rows. It is for one goroutine, and runs in parallel with its converter's other builders.
type Builder struct {
	batchList
	converter *Converter
	assembler assembler
	// known has the declared types that the schema has been evolved to hold, in the open batch and in every later one.
	known map[declaredTypes]bool
}

// maxKnown bounds Builder.known. Forgetting an entry costs only a walk of the schema.
const maxKnown = 64

// declaredTypes are the types of a record's key and value.
type declaredTypes struct{ key, value *tape.Type }

// NewBuilder returns an empty builder.
func (c *Converter) NewBuilder() *Builder {
	return &Builder{converter: c, assembler: newAssembler(&c.rules, c.plans), known: map[declaredTypes]bool{}}
}

// Add appends a record's row. The only record that has none is Debezium's tombstone, in a table where the delete before it has
// removed the row.
//
// After an error nothing was added, and the schema did not change. An error that is neither an InvalidError nor a MismatchError is a
// passing fault of the schema registry.
func (b *Builder) Add(ctx context.Context, record Record) error {
	if b.converter.unusable != nil {
		return b.converter.unusable
	}
	r, err := b.assembler.assemble(ctx, &record)
	if err != nil || r == nil {
		return err
	}
	if b.known[r.types] {
		err := b.batchFor(b.converter.layout.Load).append(r)
		if _, mayEvolve := errors.AsType[*MismatchError](err); !mayEvolve {
			return err
		}
	}
	if err := b.evolveAndAppend(r); err != nil {
		return err
	}
	if len(b.known) >= maxKnown {
		clear(b.known)
	}
	b.known[r.types] = true
	return nil
}

func (b *Builder) evolveAndAppend(r *row) error {
	c := b.converter
	c.mu.Lock()
	defer c.mu.Unlock()

	evolved, lastID, err := c.evolve(r)
	if err != nil {
		return err
	}
	if b.open != nil && b.open.layout == evolved {
		if err := b.batchFor(c.layout.Load).append(r); !errors.Is(err, errOtherID) {
			return err
		}
	}
	next := newBatch(evolved)
	if err := next.append(r); err != nil {
		return err
	}
	b.close()
	b.open = next
	c.layout.Store(evolved)
	c.lastID = lastID
	return nil
}

// evolve returns the layout that a row needs, and the highest field id given out. The caller holds mu.
func (c *Converter) evolve(r *row) (*layout, int, error) {
	current := c.Schema()
	e := newEvolution(current, c.lastID, c.rules.reserved)
	if err := e.take(e.root, r.value); err != nil {
		return nil, 0, err
	}
	if !e.changed {
		return c.layout.Load(), c.lastID, nil
	}
	evolved := iceberg.NewSchema(0, e.columns()...)
	if current != nil {
		evolved.ID = current.ID + 1
		evolved.IdentifierFieldIDs = current.IdentifierFieldIDs
	}
	l, err := newLayout(evolved, c.rules.reserved)
	return l, e.lastID, err
}
