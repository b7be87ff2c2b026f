package tape

import "fmt"

// A Kind is a class of types. Those from Boolean to Map are Iceberg's.
type Kind uint8

// The comments say where a Node of each kind holds its value.
const (
	// Null has no value, and so needs no column.
	Null Kind = iota
	// Boolean, Int and Long are in Number.
	Boolean
	Int
	Long
	// Float and Double are in Number, as IEEE 754 bits of their own width.
	Float
	Double
	// Date is in Number, as days since 1970.
	Date
	// Time, Timestamp and TimestampTZ are in Number, as microseconds, and in Nanos.
	Time
	Timestamp
	TimestampTZ
	// Decimal is in Data, as the unscaled value in big-endian two's complement.
	Decimal
	// String, Binary, Fixed and UUID are in Data. A String is valid UTF-8.
	String
	Binary
	Fixed
	UUID
	// Struct and List are followed by their members, and Map by keys and values in turn.
	Struct
	List
	Map
	// JSON is any JSON value, whose text is in Data.
	JSON
	// Number is a JSON number that no schema describes, whose text is in Data.
	Number
)

var kindNames = [...]string{
	"null", "boolean", "int", "long", "float", "double", "date", "time", "timestamp", "timestamptz", "decimal",
	"string", "binary", "fixed", "uuid", "struct", "list", "map", "JSON", "number",
}

func (k Kind) String() string { return kindNames[k] }

// IsNested reports whether values of the kind hold other values.
func (k Kind) IsNested() bool { return k == Struct || k == List || k == Map }

// MaxPrecision is the most digits that an Iceberg decimal has.
const MaxPrecision = 38

// A Type describes values. It is immutable once a decoder has built it, and may contain itself through a Struct.
type Type struct {
	Kind Kind
	// Inferred is set if no schema declares the type. A Struct or a List then has only the members that its Node has.
	Inferred bool
	// Precision and Scale belong to a Decimal, and Length to a Fixed.
	Precision int
	Scale     int
	Length    int
	Fields    []Field
	// Key belongs to a Map, and Element to a List or a Map.
	Key     *Type
	Element *Type
}

// A Field is a member of a Struct.
type Field struct {
	Name []byte
	Type *Type
}

var plain = func() (types [Number + 1]Type) {
	for kind := range types {
		types[kind].Kind = Kind(kind)
	}
	return types
}()

// Of returns the type of a kind that has no parameters.
func Of(kind Kind) *Type { return &plain[kind] }

// Object and Array are the types of a struct and a list that no schema describes.
var (
	Object = &Type{Kind: Struct, Inferred: true}
	Array  = &Type{Kind: List, Inferred: true}
)

// AddField appends a field to a Struct that is being built.
func (t *Type) AddField(name string, of *Type) {
	t.Fields = append(t.Fields, Field{Name: []byte(name), Type: of})
}

func (t *Type) String() string {
	switch t.Kind {
	case Decimal:
		return fmt.Sprintf("decimal(%d, %d)", t.Precision, t.Scale)
	case Fixed:
		return fmt.Sprintf("fixed[%d]", t.Length)
	default:
		return t.Kind.String()
	}
}
