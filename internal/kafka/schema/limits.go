package schema

// The limits on a schema. Past any of them, Parse returns an *InvalidError that names it.
const (
	// MaxTextBytes bounds one schema's text. Confluent Cloud has the same limit.
	MaxTextBytes = 1 << 20
	// maxTotalBytes bounds a schema's text together with that of all it refers to.
	maxTotalBytes = 4 << 20
	// maxReferences bounds the references of a schema together with those of all it refers to.
	maxReferences = 1000
	// maxReferenceDepth bounds a chain of references.
	maxReferenceDepth = 32
)
