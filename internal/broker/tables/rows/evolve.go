package rows

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

const (
	// maxFields bounds a table's columns, counting those at every depth. Each costs memory in every open Parquet file.
	maxFields = 2000
	// maxDepth is how deeply columns nest. What lies deeper is JSON.
	maxDepth = 16
)

// An evolution changes a copy of a table's schema, by Iceberg's rules, until it can hold a row.
type evolution struct {
	root     *field
	reserved []string
	fields   int
	// Fields above oldLastID are new, and may still change in any way.
	oldLastID int
	lastID    int
	changed   bool

	// inside is the declared structs that are being walked. One that is met again is recursive.
	inside []*tape.Type
	// declared has the last type that each field was made to hold, so that it is not walked again for each element of a list.
	declared map[*field]*tape.Type
	// taken has, for a struct that gains fields, the names that a new one must not have.
	taken map[*field]map[string]bool
}

func newEvolution(schema *iceberg.Schema, lastID int, reserved []string) *evolution {
	e := &evolution{
		reserved:  reserved,
		oldLastID: lastID,
		lastID:    lastID,
		declared:  map[*field]*tape.Type{},
		taken:     map[*field]map[string]bool{},
	}
	e.root, e.fields = fieldsOf(schema, reserved)
	return e
}

// columns returns the evolved schema's columns. The old ones keep their order. A record's new fields go before the broker's columns, and
// the broker's new columns before the metadata.
func (e *evolution) columns() []iceberg.NestedField {
	var ordered []*field
	for _, f := range e.root.children {
		place := slices.IndexFunc(ordered, func(other *field) bool {
			return f.ID > e.oldLastID && other.system && (!f.system || other.Name == metadataColumn)
		})
		if place < 0 {
			place = len(ordered)
		}
		ordered = slices.Insert(ordered, place, f)
	}
	return (&field{children: ordered}).icebergFields()
}

// addField adds an optional field that has no type yet.
func (e *evolution) addField(parent *field, name string) (*field, error) {
	if e.fields >= maxFields {
		path := strings.TrimPrefix(parent.path()+"."+name, ".")
		return nil, mismatch("column %q cannot be added: a table has at most %d columns, counting nested ones", path, maxFields)
	}
	e.fields++
	e.lastID++
	e.changed = true
	return parent.add(iceberg.NestedField{ID: e.lastID, Name: name}), nil
}

// member returns the column of a struct's member, which it adds if need be.
func (e *evolution) member(parent *field, name []byte, system bool) (*field, error) {
	if existing := parent.child(name, system); existing != nil {
		return existing, nil
	}
	column := string(name)
	if !system && !e.isFree(parent, column) {
		column = alias(column)
	}
	added, err := e.addField(parent, column)
	if err != nil {
		return nil, err
	}
	added.system = system
	noteName(e.takenIn(parent), column)
	return added, nil
}

// isFree reports whether engines can tell a new column from the others. Many ignore case, and Iceberg's libraries index columns by
// their dotted paths, so "a.b" cannot stand beside "a".
func (e *evolution) isFree(parent *field, name string) bool {
	taken := e.takenIn(parent)
	name = strings.ToLower(name)
	if name == "" || len(name) > maxName || taken[name] || taken[name+"."] {
		return false
	}
	for i, c := range name {
		if c == '.' && taken[name[:i]] {
			return false
		}
	}
	return true
}

func (e *evolution) takenIn(parent *field) map[string]bool {
	if taken := e.taken[parent]; taken != nil {
		return taken
	}
	taken := map[string]bool{}
	for _, child := range parent.children {
		noteName(taken, child.Name)
	}
	if parent == e.root {
		for _, name := range e.reserved {
			noteName(taken, name)
		}
	}
	e.taken[parent] = taken
	return taken
}

// noteName notes a name, and each of its beginnings that ends in a dot.
func noteName(taken map[string]bool, name string) {
	name = strings.ToLower(name)
	taken[name] = true
	for i, c := range name {
		if c == '.' {
			taken[name[:i+1]] = true
		}
	}
}

func (f *field) hasNoType() bool { return f.kind == tape.Null && f.Type == nil }

func (f *field) depth() int {
	if f.parent == nil {
		return 0
	}
	return 1 + f.parent.depth()
}

// setType gives a new field its type. The members of a nested type are left to the caller.
func (e *evolution) setType(f *field, of *tape.Type) (err error) {
	f.kind = of.Kind
	f.precision = of.Precision
	f.scale = of.Scale
	f.length = of.Length
	switch {
	case e.needsJSON(f, of):
		f.kind = tape.JSON
		f.named().Doc = jsonDoc
	case of.Kind == tape.List:
		_, err = e.addField(f, "element")
	case of.Kind == tape.Map:
		if _, err := e.addField(f, "key"); err != nil {
			return err
		}
		f.children[0].Required = true
		_, err = e.addField(f, "value")
	}
	return err
}

// needsJSON reports whether Iceberg or Parquet has no counterpart of a type in this place.
func (e *evolution) needsJSON(f *field, of *tape.Type) bool {
	switch {
	case of.Kind == tape.JSON, of.Kind == tape.Null:
		return true
	case of.Kind.IsNested() && f.depth() >= maxDepth:
		return true
	case of.Element != nil && f.parent.kind != tape.Struct && e.declared[f.parent] == of:
		// A JSON Schema can make an array or a map its own element.
		return true
	case of.Kind == tape.Struct && !of.Inferred:
		return slices.Contains(e.inside, of) || !slices.ContainsFunc(of.Fields, needsColumn)
	default:
		return false
	}
}

func needsColumn(f tape.Field) bool { return f.Type.Kind != tape.Null }

// declare makes a field hold every value of a type that a schema declares.
func (e *evolution) declare(f *field, of *tape.Type) error {
	e.declared[f] = of
	if f.hasNoType() {
		if err := e.setType(f, of); err != nil {
			return err
		}
	}
	switch {
	case f.kind == tape.JSON, of.Kind == tape.Null:
		return nil
	case f.kind != of.Kind || !f.kind.IsNested():
		return e.promote(f, of)
	case f.kind == tape.List:
		return e.declare(f.children[0], of.Element)
	case f.kind == tape.Map:
		if err := e.declare(f.children[0], of.Key); err != nil {
			return err
		}
		return e.declare(f.children[1], of.Element)
	default:
		return e.declareFields(f, of)
	}
}

func (e *evolution) declareFields(f *field, of *tape.Type) error {
	e.inside = append(e.inside, of)
	defer func() { e.inside = e.inside[:len(e.inside)-1] }()
	for _, declared := range of.Fields {
		if !needsColumn(declared) {
			continue
		}
		child, err := e.member(f, declared.Name, false)
		if err != nil {
			return err
		}
		if err := e.declare(child, declared.Type); err != nil {
			return err
		}
	}
	return nil
}

// promote widens a field to a type if it must and Iceberg allows it.
func (e *evolution) promote(f *field, of *tape.Type) error {
	switch {
	case f.holds(of):
		return nil
	case f.kind == tape.Int && of.Kind == tape.Long, f.kind == tape.Float && of.Kind == tape.Double:
		f.kind = of.Kind
	case f.kind == tape.Decimal && of.Kind == tape.Decimal && f.scale == of.Scale:
		f.precision = of.Precision
	default:
		return f.mismatch(of)
	}
	e.changed = true
	return nil
}

// holds reports whether the field, as it is, takes a type. The members of a nested type are not looked at.
func (f *field) holds(of *tape.Type) bool {
	if f.kind == of.Kind {
		return f.length == of.Length && f.scale == of.Scale && f.precision >= of.Precision
	}
	return f.kind == tape.Long && of.Kind == tape.Int || f.kind == tape.Double && of.Kind == tape.Float
}

// take makes a field hold a value: its declared type, and the members that no schema declares.
func (e *evolution) take(f *field, v tape.Value) error {
	of := v[0].Type
	var err error
	switch {
	case of.Kind == tape.Number:
		e.takeNumber(f, &v[0])
	case of.Inferred && f.hasNoType():
		err = e.setType(f, of)
	case !of.Inferred && e.declared[f] != of:
		err = e.declare(f, of)
	}
	if err != nil || f.kind != of.Kind {
		// If the kinds differ and the column is not JSON, appending the row will say so.
		return err
	}

	count := 0
	for member := range v.Members() {
		switch {
		case f.kind == tape.Struct:
			err = e.takeMember(f, member)
		case hasType(member):
			err = e.take(f.children[count%len(f.children)], member)
		}
		if err != nil {
			return err
		}
		count++
	}
	return nil
}

func (e *evolution) takeMember(parent *field, member tape.Value) error {
	if !hasType(member) {
		return nil
	}
	node := &member[0]
	f, err := e.member(parent, node.Name, node.Flags&tape.IsSystem != 0)
	if err == nil && f.needsDouble(node) && f.leaf().ID <= e.oldLastID {
		f, err = e.member(parent, doubleName(node.Name), false)
	}
	if err != nil {
		return err
	}
	return e.take(f, member)
}

// takeNumber gives a new field the type that the JSON numbers of this row need.
func (e *evolution) takeNumber(f *field, number *tape.Node) {
	if f.ID <= e.oldLastID || !f.hasNoType() && f.kind != tape.Long {
		return
	}
	_, isLong := tape.ParseLong(number.Data)
	switch {
	case !tape.IsInteger(number.Data) || len(number.Data) > tape.MaxPrecision:
		f.kind = tape.Double
	case isLong:
		f.kind = tape.Long
	default:
		f.kind = tape.Decimal
		f.precision = tape.MaxPrecision
	}
}

// hasType reports whether a column can be made for a value. JSON's null, and an array or object with nothing else in it, tell no type.
func hasType(v tape.Value) bool {
	return slices.ContainsFunc(v, func(node tape.Node) bool { return node.Type.Kind != tape.Null && !node.Type.Inferred })
}
