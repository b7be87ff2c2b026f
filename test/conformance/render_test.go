package conformance_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	// ignoredFields differ by nature, or are free text.
	ignoredFields = []string{
		"Version", "UnknownTags", "ThrottleMillis", "ErrorMessage", "ErrorRecords", "Documentation", "ConfigSynonyms", "CurrentLeader",
		"HeartbeatIntervalMillis",
	}
	// opaqueFields hold what each broker chooses for itself, so only whether they are set is compared.
	opaqueFields = []string{
		"TopicID", "ProducerID", "MemberID", "LeaderID", "ClusterID", "Port", "LogAppendTime", "StartTimestamp", "CoordinatorEpoch",
		"SessionID",
	}
)

// kafkaInternals takes out where Kafka keeps offsets, and where it sets its default of min.insync.replicas.
var kafkaInternals = strings.NewReplacer(
	"{Topic=__consumer_offsets Partitions=[0]} ", "",
	"Source=DYNAMIC_DEFAULT_BROKER_CONFIG", "Source=DEFAULT_CONFIG",
	"Source=3", "Source=5",
)

// render writes a response in a form that can be compared, such as {ErrorCode=0 Topics=[{Topic=a}]}.
// Error codes appear by name, and lists are sorted.
func render(value any) string {
	return kafkaInternals.Replace(renderField("", reflect.ValueOf(value)))
}

func renderField(name string, v reflect.Value) string {
	switch {
	case !v.IsValid():
		return "connection closed"
	case slices.Contains(opaqueFields, name):
		return fmt.Sprint(isSet(name, v))
	case strings.HasSuffix(name, "ErrorCode") && v.Int() != 0:
		return kerr.TypedErrorForCode(int16(v.Int())).Message
	case name == "RecordBatches":
		return renderBatches(v.Bytes())
	case v.Kind() == reflect.Pointer && v.IsNil():
		return "null"
	case v.Kind() == reflect.Pointer:
		return renderField(name, v.Elem())
	case v.Kind() == reflect.Struct:
		return renderStruct(v)
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		return renderList(v)
	}
	return fmt.Sprint(v)
}

// isSet reports whether one of opaqueFields has a value.
func isSet(name string, v reflect.Value) bool {
	switch {
	case name == "CoordinatorEpoch":
		// This one is not compared at all.
		return true
	case name == "ProducerID":
		// Zero is a valid producer id.
		return v.Int() >= 0
	case v.CanInt():
		return v.Int() > 0
	}
	return !v.IsZero()
}

func renderStruct(v reflect.Value) string {
	var fields []string
	for field, value := range v.Fields() {
		if !slices.Contains(ignoredFields, field.Name) {
			fields = append(fields, field.Name+"="+renderField(field.Name, value))
		}
	}
	return "{" + strings.Join(fields, " ") + "}"
}

func renderList(v reflect.Value) string {
	var items []string
	for i := range v.Len() {
		items = append(items, renderField("", v.Index(i)))
	}
	slices.Sort(items)
	return fmt.Sprint(items)
}

// Bits in the attributes of a record batch.
const (
	logAppendTimeAttribute = 1 << 3
	controlAttribute       = 1 << 5
)

// logOverhead is the size of a batch's base offset and length, which its length does not count.
const logOverhead = 12

// renderBatches leaves out a batch that is cut off, which Kafka sends and clients drop.
func renderBatches(data []byte) string {
	var text strings.Builder
	for {
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(data); err != nil {
			return text.String()
		}
		// These batches take their time from the broker's clock.
		if batch.Attributes&(controlAttribute|logAppendTimeAttribute) != 0 {
			batch.MaxTimestamp = 0
		}
		fmt.Fprintf(&text, "<%d+%d epochs %d/%d attributes %#x sequence %d time %d %x>",
			batch.FirstOffset, batch.NumRecords, batch.PartitionLeaderEpoch, batch.ProducerEpoch,
			batch.Attributes, batch.FirstSequence, batch.MaxTimestamp, batch.Records[:min(len(batch.Records), 20)])
		data = data[logOverhead+batch.Length:]
	}
}
