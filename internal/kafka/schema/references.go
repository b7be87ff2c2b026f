package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// A dependency is a schema that another refers to, directly or not, under the name that the reference gave it.
type dependency struct {
	name string
	text string
}

// A referenceWalk gathers a schema's dependencies, depth first.
type referenceWalk struct {
	source    Source
	kind      Kind
	found     []dependency
	named     map[string]bool // the names in found
	path      map[Reference]bool
	count     int
	textBytes int
}

// resolveReferences returns all that d refers to, each after what it refers to itself, and the size of all the texts with d's.
// As in Confluent's registry, a name stands for the first schema that is found under it.
func resolveReferences(ctx context.Context, d Definition, source Source) ([]dependency, int, error) {
	w := referenceWalk{source: source, kind: d.Kind, named: map[string]bool{}, path: map[Reference]bool{}}
	if err := w.visit(ctx, d); err != nil {
		return nil, 0, err
	}
	return w.found, w.textBytes, nil
}

func (w *referenceWalk) visit(ctx context.Context, d Definition) error {
	if len(d.Text) > MaxTextBytes {
		return invalidf("the schema has %d bytes, and the limit is %d", len(d.Text), MaxTextBytes)
	}
	w.textBytes += len(d.Text)
	if w.textBytes > maxTotalBytes {
		return invalidf("the schema and those that it refers to have more than %d bytes", maxTotalBytes)
	}
	for _, r := range d.References {
		if err := w.follow(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (w *referenceWalk) follow(ctx context.Context, r Reference) error {
	if w.named[r.Name] {
		return nil
	}
	w.count++
	switch {
	case r.Name == "" || r.Subject == "" || (r.Version < 1 && r.Version != Latest):
		return invalidf("a reference needs a name, a subject and a version, but has %s", r.describe())
	case w.path[r]:
		return invalidf("the references form a cycle through %s", r.describe())
	case len(w.path) >= maxReferenceDepth:
		return invalidf("a chain of references is longer than %d at %s", maxReferenceDepth, r.describe())
	case w.count > maxReferences:
		return invalidf("the schema refers to more than %d others", maxReferences)
	}

	d, err := w.fetch(ctx, r)
	if err != nil {
		return err
	}
	w.path[r] = true
	defer delete(w.path, r)
	if err := w.visit(ctx, d); err != nil {
		return err
	}
	if !w.named[r.Name] {
		w.named[r.Name] = true
		w.found = append(w.found, dependency{name: r.Name, text: d.Text})
	}
	return nil
}

func (w *referenceWalk) fetch(ctx context.Context, r Reference) (Definition, error) {
	if w.source == nil {
		return Definition{}, invalidf("there is no registry in which to find the reference %s", r.describe())
	}
	_, d, err := w.source.BySubject(ctx, r.Subject, r.Version)
	if errors.Is(err, ErrNotFound) {
		// ErrNotFound is not wrapped, because it would say that the referring schema is missing.
		return Definition{}, invalidf("no schema was found for the reference %s", r.describe())
	}
	if err != nil {
		return Definition{}, fmt.Errorf("read the reference %s: %w", r.describe(), err)
	}
	if kind := cmp.Or(d.Kind, Avro); kind != w.kind {
		return Definition{}, invalidf("the reference %s is to a schema of type %s, not %s", r.describe(), kind, w.kind)
	}
	return d, nil
}

func (r Reference) describe() string {
	return fmt.Sprintf("%.200q (subject %.200q, version %d)", r.Name, r.Subject, r.Version)
}
