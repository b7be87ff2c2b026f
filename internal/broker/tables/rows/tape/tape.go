// Package tape holds decoded values of any format, in Iceberg's types.
//
// A value is a run of nodes in one slice: its own, and then those of its members, depth first. Nodes point into the record's bytes, and
// the slice is used again for the next record, so decoding allocates next to nothing.
package tape

import (
	"fmt"
	"iter"
)

// A Node is one value. See Kind for which of its fields hold what.
type Node struct {
	Type *Type
	// Name is set on a member of a struct.
	Name   []byte
	Data   []byte
	Number int64
	// Descendants is how many of the following nodes belong to this value.
	Descendants int32
	// Nanos is what a time has beyond its microseconds, from 0 to 999.
	Nanos int16
	Flags Flags
}

// Flags say more about a Node.
type Flags uint8

const (
	// IsNull marks a missing value, whose Type is what it would have had.
	IsNull Flags = 1 << iota
	// HasFraction marks a Number that is not whole, and an inferred List that holds one.
	HasFraction
	// IsSystem marks a column that the broker adds, so that a record's field of the same name is told apart.
	IsSystem
)

// A Value is a Node followed by its descendants. It may be empty, which counts as null.
type Value []Node

// IsNull reports whether the value is null or absent.
func (v Value) IsNull() bool { return len(v) == 0 || v[0].Flags&IsNull != 0 }

// Is reports whether the value is of the kind, and not null.
func (v Value) Is(kind Kind) bool { return !v.IsNull() && v[0].Type.Kind == kind }

// At returns the value that begins at node i.
func (v Value) At(i int) Value { return v[i : i+1+int(v[i].Descendants)] }

// Members yields the values directly inside v.
func (v Value) Members() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for i := 1; i < len(v); i += 1 + int(v[i].Descendants) {
			if !yield(v.At(i)) {
				return
			}
		}
	}
}

// Member returns a struct's member, or nil.
func (v Value) Member(name string) Value {
	if !v.Is(Struct) {
		return nil
	}
	for member := range v.Members() {
		if string(member[0].Name) == name {
			return member
		}
	}
	return nil
}

// Text returns a String's text, and "" for anything else.
func (v Value) Text() string {
	if !v.Is(String) {
		return ""
	}
	return string(v[0].Data)
}

// Equal reports whether two values that are not nested are the same.
func (n *Node) Equal(other *Node) bool {
	return n.Number == other.Number && string(n.Data) == string(other.Data)
}

const (
	// MaxNodes bounds the values in one key or value.
	MaxNodes = 1 << 20
	// Values can take no bytes at all, so a short payload gets a lower bound.
	baseNodes    = 8192
	nodesPerByte = 16
	// scratchPerNode bounds the text that short values grow into, as a decimal with a large scale does.
	scratchPerNode = 32
	// A tape that one record has made larger than this is not kept for the next.
	keptNodes = 1 << 14
	keptBytes = 1 << 20
)

// A Tape collects one value.
type Tape struct {
	Nodes Value
	limit int
	// scratch holds the bytes of nodes that are not in the record as they are.
	scratch      []byte
	scratchLimit int
}

// Reset empties the tape for a payload of the given size.
func (t *Tape) Reset(size int) {
	if cap(t.Nodes) > keptNodes || cap(t.scratch) > keptBytes {
		*t = Tape{}
	}
	t.Cut(0)
	t.scratch = t.scratch[:0]
	t.limit = min(MaxNodes, baseNodes+nodesPerByte*size)
	t.scratchLimit = size + scratchPerNode*t.limit
}

// Cut drops all but the first n nodes.
func (t *Tape) Cut(n int) {
	// The nodes point into a buffer of records, which they must not keep alive.
	clear(t.Nodes[n:])
	t.Nodes = t.Nodes[:n]
}

// CheckSize fails if the tape is larger than its payload allows.
func (t *Tape) CheckSize() error {
	if len(t.Nodes) > t.limit || len(t.scratch) > t.scratchLimit {
		return t.tooLarge()
	}
	return nil
}

func (t *Tape) tooLarge() error {
	if len(t.scratch) > t.scratchLimit {
		return fmt.Errorf("its values take more than %d bytes, which is the limit for its size", t.scratchLimit)
	}
	return fmt.Errorf("it holds more than %d values, which is the limit for its size", t.limit)
}

// Add appends a node, and returns it for the caller to fill in before adding another.
func (t *Tape) Add(name []byte, of *Type) *Node {
	t.Nodes = append(t.Nodes, Node{Type: of, Name: name})
	return &t.Nodes[len(t.Nodes)-1]
}

// AddNull appends a null.
func (t *Tape) AddNull(name []byte, of *Type) { t.Add(name, of).Flags = IsNull }

// AddBytes appends a node with data, or a null if data is nil.
func (t *Tape) AddBytes(name []byte, of *Type, data []byte) {
	node := t.Add(name, of)
	node.Data = data
	if data == nil {
		node.Flags = IsNull
	}
}

// AddValue appends a copy of a value under another name.
func (t *Tape) AddValue(name []byte, v Value) {
	start := len(t.Nodes)
	t.Nodes = append(t.Nodes, v...)
	t.Nodes[start].Name = name
}

// Open begins a nested value. Its members follow, and then a call of Close with the result.
func (t *Tape) Open(name []byte, of *Type) int {
	t.Add(name, of)
	return len(t.Nodes) - 1
}

// Close ends the nested value that begins at start.
func (t *Tape) Close(start int) { t.Nodes[start].Descendants = int32(len(t.Nodes) - start - 1) }

// Keep returns a copy of data that lasts until Reset.
func Keep[T string | []byte](t *Tape, data T) []byte {
	if len(data) == 0 {
		return []byte{}
	}
	start := len(t.scratch)
	t.scratch = append(t.scratch, data...)
	return t.scratch[start:len(t.scratch):len(t.scratch)]
}

// NanosSuffix ends the name of the member that AddNanos makes.
const NanosSuffix = "__nanos"

// AddNanos keeps what Iceberg's microseconds would lose. If the struct member that begins at start is a time with nanoseconds, or a
// list or map of such, it appends a member of the same form that holds the nanoseconds.
func (t *Tape) AddNanos(start int) {
	member := t.Nodes.At(start)
	if !hasNanos(member) {
		return
	}
	copied := len(t.Nodes)
	t.AddValue(Keep(t, string(member[0].Name)+NanosSuffix), member)
	t.Nodes[copied].Flags &^= IsSystem
	toNanos(t.Nodes.At(copied), nanosType(member[0].Type))
}

func hasNanos(v Value) bool {
	if v.Is(List) || v.Is(Map) {
		for member := range v.Members() {
			if hasNanos(member) {
				return true
			}
		}
	}
	return v[0].Nanos != 0
}

func nanosType(of *Type) *Type {
	if of.Element == nil {
		return Of(Int)
	}
	return &Type{Kind: of.Kind, Key: of.Key, Element: nanosType(of.Element)}
}

func toNanos(v Value, of *Type) {
	v[0].Type = of
	v[0].Number = int64(v[0].Nanos)
	v[0].Nanos = 0
	isKey := of.Kind == Map
	for member := range v.Members() {
		if !isKey {
			toNanos(member, of.Element)
		}
		isKey = of.Kind == Map && !isKey
	}
}
