package topic

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// These settings make a topic an Iceberg table. Their names, defaults and meanings are AutoMQ's.
const (
	TableEnable         = tablePrefix + "enable"
	TableNamespace      = tablePrefix + "namespace"
	TableCommitInterval = tablePrefix + "commit.interval.ms"
	TableKeyType        = tableKey + "type"
	TableValueType      = tableValue + "type"
	TableTransform      = tablePrefix + "transform.value.type"
	TablePartitionBy    = tablePrefix + "partition.by"
	TableIDColumns      = tablePrefix + "id.columns"
	TableUpsert         = tablePrefix + "upsert.enable"
	TableCDCField       = tablePrefix + "cdc.field"
	TableTolerance      = tablePrefix + "errors.tolerance"

	// tableSchemaType is an older way to set TableValueType and TableTransform together.
	tableSchemaType  = tablePrefix + "schema.type"
	tableExpire      = tablePrefix + "expire.snapshot.enabled"
	tableExpireHours = tablePrefix + "expire.snapshot.older.than.hours"
	tableRetainLast  = tablePrefix + "expire.snapshot.retain.last"

	tablePrefix   = "automq.table.topic."
	tableKey      = tablePrefix + "convert.key."
	tableValue    = tablePrefix + "convert.value."
	latestSubject = "by_latest_schema.subject"
	latestMessage = "by_latest_schema.message.full.name"
)

// A Format says how the bytes of a key or a value become a column.
type Format string

// These are the values of TableKeyType and TableValueType. FormatJSON is Yarder's own: JSON with no schema.
const (
	FormatRaw          Format = "raw"
	FormatString       Format = "string"
	FormatJSON         Format = "json"
	FormatSchemaID     Format = "by_schema_id"
	FormatLatestSchema Format = "by_latest_schema"
)

// HasFields reports whether the format gives a structure, and not only bytes or text.
func (f Format) HasFields() bool { return f != FormatRaw && f != FormatString }

// A Transform says how a converted value is laid out in the table.
type Transform string

// These are the values of TableTransform.
const (
	TransformNone     Transform = "none"
	TransformFlatten  Transform = "flatten"
	TransformDebezium Transform = "flatten_debezium"
)

// A Tolerance says which records may go to the dead-letter table instead of stopping the table.
type Tolerance string

// These are the values of TableTolerance.
const (
	TolerateNone        Tolerance = "none"
	TolerateInvalidData Tolerance = "invalid_data"
	TolerateAll         Tolerance = "all"
)

// IDFromDebeziumKey stands for the fields of the record's key. It must be the only id column.
const IDFromDebeziumKey = "_from_debezium_key_"

// A Table is the settings of a table topic.
type Table struct {
	Namespace      string
	CommitInterval time.Duration
	Key            Conversion
	Value          Conversion
	Transform      Transform
	PartitionBy    []PartitionField
	// IDColumns name the columns that identify a row. A dot leads into a struct.
	IDColumns []string
	Upsert    bool
	// CDCField names the column that holds I, U or D.
	CDCField  string
	Tolerance Tolerance

	ExpireSnapshots bool
	SnapshotMaxAge  time.Duration
	MinSnapshots    int
}

// A Conversion says how a key or a value is decoded.
type Conversion struct {
	Format Format
	// Subject and Message apply to FormatLatestSchema. An empty Message stands for a Protobuf schema's first.
	Subject string
	Message string
}

// maxExpiryHours is a century, which a time.Duration can hold.
const maxExpiryHours = 100 * 365 * 24

var tableDefinitions = map[string]Definition{
	TableEnable:                boolean,
	TableNamespace:             text(`[a-zA-Z0-9_-]*`, "letters, digits, '_' or '-'"),
	TableCommitInterval:        asLong(integer(60000, 1, (15 * time.Minute).Milliseconds())),
	TableKeyType:               choice("string", "raw", "json", "by_schema_id", "by_latest_schema"),
	TableValueType:             choice("raw", "string", "json", "by_schema_id", "by_latest_schema"),
	tableKey + latestSubject:   anyText,
	tableKey + latestMessage:   anyText,
	tableValue + latestSubject: anyText,
	tableValue + latestMessage: anyText,
	TableTransform:             choice("none", "flatten", "flatten_debezium"),
	tableSchemaType:            choice("none", "schemaless", "schema"),
	TablePartitionBy:           parsed(parsePartitionBy, "a list such as [region, day(created), bucket(id, 16), truncate(name, 2)]"),
	TableIDColumns:             parsed(parseIDColumns, "a list of columns such as [region, id], or ["+IDFromDebeziumKey+"]"),
	TableUpsert:                boolean,
	TableCDCField:              text(`(`+columnPattern+`)?`, "a column's name"),
	TableTolerance:             choice("invalid_data", "none", "all"),
	tableExpire:                onByDefault(boolean),
	tableExpireHours:           integer(1, 1, math.MaxInt32),
	tableRetainLast:            integer(1, 1, math.MaxInt32),
}

func init() { maps.Copy(Definitions, tableDefinitions) }

// IsTableSetting reports whether a setting is one of table topics, which Kafka does not have.
func IsTableSetting(name string) bool {
	_, is := tableDefinitions[name]
	return is
}

// IsTable reports whether the topic's records are to be written to a table.
func (s Settings) IsTable() bool { return s[TableEnable] == "true" }

// Table returns the topic's table settings, with the defaults filled in.
func (t *Topic) Table() Table {
	s := t.Settings
	// Set has checked these two.
	partitionBy, _ := parsePartitionBy(s[TablePartitionBy])
	idColumns, _ := parseIDColumns(s[TableIDColumns])

	table := Table{
		Namespace:       cmp.Or(s[TableNamespace], "default"),
		CommitInterval:  time.Duration(s.Number(TableCommitInterval, nil)) * time.Millisecond,
		Key:             s.conversion(tableKey, t.Name+"-key"),
		Value:           s.conversion(tableValue, t.Name+"-value"),
		Transform:       Transform(s.Get(TableTransform, nil)),
		PartitionBy:     partitionBy,
		IDColumns:       idColumns,
		Upsert:          s[TableUpsert] == "true",
		CDCField:        s[TableCDCField],
		Tolerance:       Tolerance(s.Get(TableTolerance, nil)),
		ExpireSnapshots: s.Get(tableExpire, nil) == "true",
		SnapshotMaxAge:  time.Duration(min(s.Number(tableExpireHours, nil), maxExpiryHours)) * time.Hour,
		MinSnapshots:    int(s.Number(tableRetainLast, nil)),
	}
	switch s[tableSchemaType] {
	case "schemaless":
		table.Value.Format = FormatRaw
		table.Transform = TransformNone
	case "schema":
		table.Value.Format = FormatSchemaID
		table.Transform = TransformFlatten
	}
	return table
}

func (s Settings) conversion(prefix, defaultSubject string) Conversion {
	return Conversion{
		Format:  Format(s.Get(prefix+"type", nil)),
		Subject: cmp.Or(s[prefix+latestSubject], defaultSubject),
		Message: s[prefix+latestMessage],
	}
}

// CheckTable fails if the topic is a table whose settings, each valid by itself, cannot work together.
func (t *Topic) CheckTable() error {
	if !t.Settings.IsTable() {
		return nil
	}
	table := t.Table()
	switch {
	case t.Internal():
		return kafkaerr.New(kerr.InvalidConfig, "%s cannot be a table", t.Name)
	case table.Transform != TransformNone && !table.Value.Format.HasFields():
		return kafkaerr.New(kerr.InvalidConfig, "%s=%s needs a value with fields: set %s to json, by_schema_id or by_latest_schema",
			TableTransform, table.Transform, TableValueType)
	case (table.Upsert || table.CDCField != "") && len(table.IDColumns) == 0:
		return kafkaerr.New(kerr.InvalidConfig, "%s and %s need %s", TableUpsert, TableCDCField, TableIDColumns)
	case slices.Contains(table.IDColumns, IDFromDebeziumKey) && !table.Key.Format.HasFields():
		return kafkaerr.New(kerr.InvalidConfig, "%s needs a key with fields: set %s to json, by_schema_id or by_latest_schema",
			IDFromDebeziumKey, TableKeyType)
	default:
		return nil
	}
}

var anyText = text(`.*`, "one line of text")

// text is a setting that is empty by default.
func text(pattern, expected string) Definition {
	return Definition{
		Type:     kmsg.ConfigTypeString,
		valid:    regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString,
		expected: expected,
	}
}

// parsed is a setting that is empty by default, and has a parser of its own.
func parsed[T any](parse func(string) (T, bool), expected string) Definition {
	return Definition{
		Type: kmsg.ConfigTypeString,
		valid: func(value string) bool {
			_, ok := parse(value)
			return ok
		},
		expected: expected,
	}
}

func asLong(d Definition) Definition {
	d.Type = kmsg.ConfigTypeLong
	return d
}

func onByDefault(d Definition) Definition {
	d.Default = "true"
	return d
}
