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

// The limits on what is in a schema. Without any one of them, some schema would cost a library minutes or gigabytes.
const (
	// maxJSONDepth bounds the nesting of the JSON that Avro and JSON Schema are written in. An Avro record takes three or four levels.
	maxJSONDepth = 200
	// maxProtobufDepth bounds the nesting of brackets in a .proto file. The compiler, like protoc, allows 31 levels of messages.
	maxProtobufDepth = 64
	// maxImports bounds the imports of a .proto file, with each way in which `import public` leads from those to others.
	// The libraries look for each name along all of them.
	maxImports = 200
	// maxLinkedBytes bounds the texts of a .proto file and its imports, each counted again for every file that depends on it.
	maxLinkedBytes = 24 << 20
	// maxNameBytes bounds a full name in Avro or Protobuf, of which libraries keep a copy for everything that is inside it.
	maxNameBytes = 512
	// maxNumberBytes and maxExponent bound a number in JSON, which libraries turn into an exact fraction.
	maxNumberBytes = 400
	maxExponent    = 400
	// maxDefaultValues bounds the values in an Avro schema's defaults, once records in them have been filled from other defaults.
	maxDefaultValues = 200_000

	// maxSubschemas bounds the objects and booleans in a JSON Schema and all it refers to. The compiler's time is quadratic in them.
	maxSubschemas = 10_000
	// maxTargetsTimesSubschemas bounds those times the different values of $ref, $id and their like. The compiler may copy
	// its index of the former for each of the latter.
	maxTargetsTimesSubschemas = 4_000_000
	// maxPointerBytes bounds the path to each of them, and maxTotalPointerBytes all paths together, which the compiler compares in pairs.
	maxPointerBytes      = 2048
	maxTotalPointerBytes = 1 << 20
	// maxPatternSize bounds a JSON Schema's regular expressions together, in which a{100} counts as 100 characters.
	maxPatternSize  = 200_000
	maxPatternBytes = 16 << 10
)

// The limits on a comparison. Past them, Incompatibilities says that the schemas are too complex to compare.
const (
	maxComparisonSteps = 2_000_000
	maxComparisonDepth = 2000
)

// The limits of DecodeToJSON.
const (
	maxPayloadBytes = 16 << 20
	maxPayloadDepth = 200
	// The JSON may have baseDecodedBytes, and decodedBytesPerByte for each byte of the payload, up to maxDecodedBytes.
	// A few bytes of Avro can stand for a billion nulls.
	baseDecodedBytes    = 256 << 10
	decodedBytesPerByte = 64
	maxDecodedBytes     = 32 << 20
	// maxProtobufValues bounds the values in a Protobuf payload, which are all in memory at once. A message counts as several.
	maxProtobufValues = 1_000_000
)
