package topic

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// These are the settings that take effect. The others are only stored and described.
const (
	RetentionMs          = "retention.ms"
	RetentionBytes       = "retention.bytes"
	MaxMessageBytes      = "max.message.bytes"
	TimestampType        = "message.timestamp.type"
	TimestampBeforeMaxMs = "message.timestamp.before.max.ms"
	TimestampAfterMaxMs  = "message.timestamp.after.max.ms"
	MinInSyncReplicas    = "min.insync.replicas"
	CompressionType      = "compression.type"
	cleanupPolicy        = "cleanup.policy"

	// These affect only compaction.
	DeleteRetentionMs  = "delete.retention.ms"
	MinCompactionLagMs = "min.compaction.lag.ms"
	MaxCompactionLagMs = "max.compaction.lag.ms"
	MinDirtyRatio      = "min.cleanable.dirty.ratio"
	SegmentMs          = "segment.ms"
	SegmentBytes       = "segment.bytes"
)

// Settings holds values by name, each of which has been checked by Set.
type Settings map[string]string

// A Definition describes a setting as Kafka 4.2 does.
type Definition struct {
	Type    kmsg.ConfigType
	Default string
	valid   func(string) bool
	// expected says in an error message which values are valid.
	expected string
}

// Definitions has every topic setting that Kafka 4.2 describes, and those of table.go.
var Definitions = map[string]Definition{
	cleanupPolicy:        list("delete", "compact|delete"),
	MaxMessageBytes:      integer(1048588, 0, math.MaxInt32),
	RetentionBytes:       long(-1, math.MinInt64),
	RetentionMs:          long(604800000, -1),
	TimestampType:        choice("CreateTime", "LogAppendTime"),
	TimestampBeforeMaxMs: long(math.MaxInt64, 0),
	TimestampAfterMaxMs:  long(3600000, 0),
	CompressionType:      choice("producer", "uncompressed", "zstd", "lz4", "snappy", "gzip"),
	MinInSyncReplicas:    integer(1, 1, math.MaxInt32),
	DeleteRetentionMs:    long(86400000, 0),
	MinCompactionLagMs:   long(0, 0),
	MaxCompactionLagMs:   long(math.MaxInt64, 1),
	MinDirtyRatio:        ratio("0.5"),
	SegmentMs:            long(604800000, 1),
	SegmentBytes:         integer(1<<30, 1<<20, math.MaxInt32),

	"compression.gzip.level":                  integer(-1, -1, 9),
	"compression.lz4.level":                   integer(9, 1, 17),
	"compression.zstd.level":                  integer(3, -131072, 22),
	"file.delete.delay.ms":                    long(60000, 0),
	"flush.messages":                          long(math.MaxInt64, 1),
	"flush.ms":                                long(math.MaxInt64, 0),
	"follower.replication.throttled.replicas": list("", `\*|\d+:\d+`),
	"index.interval.bytes":                    integer(4096, 0, math.MaxInt32),
	"leader.replication.throttled.replicas":   list("", `\*|\d+:\d+`),
	"local.retention.bytes":                   long(-2, -2),
	"local.retention.ms":                      long(-2, -2),
	"preallocate":                             boolean,
	"remote.log.copy.disable":                 boolean,
	"remote.log.delete.on.disable":            boolean,
	"remote.storage.enable":                   boolean,
	"segment.index.bytes":                     integer(10<<20, 4, math.MaxInt32),
	"segment.jitter.ms":                       long(0, 0),
	"unclean.leader.election.enable":          boolean,
}

// boolean is a setting that is false by default.
var boolean = Definition{
	Type:     kmsg.ConfigTypeBoolean,
	Default:  "false",
	valid:    regexp.MustCompile(`^(?i:true|false)$`).MatchString,
	expected: "true or false",
}

func integer(byDefault, least, most int64) Definition {
	return Definition{
		Type:    kmsg.ConfigTypeInt,
		Default: strconv.FormatInt(byDefault, 10),
		valid: func(value string) bool {
			n, err := strconv.ParseInt(value, 10, 64)
			return err == nil && least <= n && n <= most
		},
		expected: "a whole number from " + strconv.FormatInt(least, 10) + " to " + strconv.FormatInt(most, 10),
	}
}

func long(byDefault, least int64) Definition {
	return asLong(integer(byDefault, least, math.MaxInt64))
}

// choice is a setting whose default is the first of its choices.
func choice(choices ...string) Definition {
	return Definition{
		Type:     kmsg.ConfigTypeString,
		Default:  choices[0],
		valid:    func(value string) bool { return slices.Contains(choices, value) },
		expected: "one of " + strings.Join(choices, ", "),
	}
}

// list is a setting of items with commas between them, each of which matches a regular expression. It may be empty.
func list(byDefault, itemPattern string) Definition {
	pattern := regexp.MustCompile(`^((` + itemPattern + `)(\s*,\s*(` + itemPattern + `))*)?$`)
	return Definition{
		Type:     kmsg.ConfigTypeList,
		Default:  byDefault,
		valid:    pattern.MatchString,
		expected: "a list of " + itemPattern,
	}
}

func ratio(byDefault string) Definition {
	return Definition{
		Type:    kmsg.ConfigTypeDouble,
		Default: byDefault,
		valid: func(value string) bool {
			n, err := strconv.ParseFloat(value, 64)
			return err == nil && 0 <= n && n <= 1
		},
		expected: "a number from 0 to 1",
	}
}

// Items splits the value of a list.
func Items(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r <= ' ' })
}

// Set checks a value, and stores it in the form that Kafka describes it in.
func (s Settings) Set(name string, value *string) error {
	d, known := Definitions[name]
	if !known {
		return kafkaerr.New(kerr.InvalidConfig, "Unknown topic config name: %.200s", name)
	}
	if value == nil {
		return kafkaerr.New(kerr.InvalidConfig, "%s must not be null", name)
	}
	text := strings.TrimSpace(*value)
	if len(text) > math.MaxInt16 || !d.valid(text) {
		return kafkaerr.New(kerr.InvalidConfig, "Invalid value %.200q for configuration %s: it must be %s", text, name, d.expected)
	}

	switch d.Type {
	case kmsg.ConfigTypeBoolean:
		text = strings.ToLower(text)
	case kmsg.ConfigTypeList:
		text = strings.Join(Items(text), ",")
	}
	s[name] = text
	return nil
}

// Get returns a setting's value in s, or else in the broker's defaults, or else Kafka's.
func (s Settings) Get(name string, defaults Settings) string {
	if value, ok := s[name]; ok {
		return value
	}
	if value, ok := defaults[name]; ok {
		return value
	}
	return Definitions[name].Default
}

// Over returns s with those of the defaults that it does not set itself. The result may be s, so it must not be changed.
func (s Settings) Over(defaults Settings) Settings {
	if len(defaults) == 0 {
		return s
	}
	merged := maps.Clone(defaults)
	maps.Copy(merged, s)
	return merged
}

// Number returns a setting that is a whole number.
func (s Settings) Number(name string, defaults Settings) int64 {
	n, _ := strconv.ParseInt(s.Get(name, defaults), 10, 64) // Set has checked the value.
	return n
}

// Ratio returns a setting that is a number from 0 to 1.
func (s Settings) Ratio(name string, defaults Settings) float64 {
	n, _ := strconv.ParseFloat(s.Get(name, defaults), 64) // Set has checked the value.
	return n
}

// Expires reports whether retention applies. A topic that is only to be compacted keeps each key's last record.
func (s Settings) Expires() bool { return s.hasCleanupPolicy("delete") }

// Compacted reports whether cleanup.policy includes compact, so that every record needs a key.
func (s Settings) Compacted() bool { return s.hasCleanupPolicy("compact") }

// CompactedOver is Over(defaults).Compacted() without the copy.
func (s Settings) CompactedOver(defaults Settings) bool {
	if _, isSet := s[cleanupPolicy]; isSet {
		return s.Compacted()
	}
	return defaults.Compacted()
}

func (s Settings) hasCleanupPolicy(policy string) bool {
	return slices.Contains(Items(s.Get(cleanupPolicy, nil)), policy)
}

// CheckDeleteRecords fails if the topic's cleanup.policy forbids a DeleteRecords request.
func (s Settings) CheckDeleteRecords() error {
	if policy := s.Get(cleanupPolicy, nil); policy != "" && !s.Expires() {
		return kafkaerr.New(kerr.PolicyViolation, "records cannot be deleted from a topic whose %s is %s", cleanupPolicy, policy)
	}
	return nil
}
