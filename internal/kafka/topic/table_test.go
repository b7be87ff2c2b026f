package topic_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	_ "github.com/yarder-project/yarder/test/seeded"
)

const prefix = "automq.table.topic."

// tableTopic takes settings as NAME=VALUE, without their prefix.
func tableTopic(settings ...string) (*topic.Topic, error) {
	t := &topic.Topic{Name: "orders", Settings: topic.Settings{topic.TableEnable: "true"}}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := t.Settings.Set(prefix+name, &value); err != nil {
			return nil, err
		}
	}
	return t, t.CheckTable()
}

func TestATableHasAutoMQsDefaults(t *testing.T) {
	orders, err := tableTopic()
	require.NoError(t, err)
	assert.Equal(t, topic.Table{
		Namespace:       "default",
		CommitInterval:  time.Minute,
		Key:             topic.Conversion{Format: topic.FormatString, Subject: "orders-key"},
		Value:           topic.Conversion{Format: topic.FormatRaw, Subject: "orders-value"},
		Transform:       topic.TransformNone,
		Tolerance:       topic.TolerateInvalidData,
		ExpireSnapshots: true,
		SnapshotMaxAge:  time.Hour,
		MinSnapshots:    1,
	}, orders.Table())
}

func TestTheOlderSchemaTypeSetsTheFormatAndTheTransform(t *testing.T) {
	orders, err := tableTopic("schema.type=schema", "expire.snapshot.older.than.hours=2147483647")
	require.NoError(t, err)
	assert.Equal(t, topic.FormatSchemaID, orders.Table().Value.Format)
	assert.Equal(t, topic.TransformFlatten, orders.Table().Transform)
	assert.Positive(t, orders.Table().SnapshotMaxAge)
}

func TestSettingsThatCannotWorkAreRefusedByName(t *testing.T) {
	for settings, cause := range map[string]string{
		"partition.by=[bucket(id)]":                           "bucket(id, 16)",
		"partition.by=[bucket(id, 0)]":                        "partition.by",
		"partition.by=[week(at)]":                             "partition.by",
		"partition.by=[a, a]":                                 "partition.by",
		"partition.by=[a":                                     "partition.by",
		"id.columns=[a,,b]":                                   "id.columns",
		"id.columns=[a, _from_debezium_key_]":                 "id.columns",
		"namespace=../other":                                  "namespace",
		"commit.interval.ms=900001":                           "from 1 to 900000",
		"upsert.enable=true":                                  "need automq.table.topic.id.columns",
		"cdc.field=op":                                        "need automq.table.topic.id.columns",
		"transform.value.type=flatten":                        "needs a value with fields",
		"convert.key.type=raw;id.columns=_from_debezium_key_": "needs a key with fields",
	} {
		_, err := tableTopic(strings.Split(settings, ";")...)
		assert.ErrorContains(t, err, cause, settings)
	}
}

func TestAListOfPartitionFieldsIsReadHoweverItIsSpaced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		space := func() string { return rapid.SampledFrom([]string{"", " ", "  ", "\t"}).Draw(t, "space") }
		columns := rapid.SliceOfNDistinct(rapid.StringMatching(`[a-zA-Z_][a-z0-9_.]{0,8}`), 1, 5, rapid.ID).Draw(t, "columns")
		var wanted []topic.PartitionField
		var items []string
		for _, column := range columns {
			transforms := []string{"identity", "year", "month", "day", "hour", "bucket", "truncate"}
			field := topic.PartitionField{Column: column, Transform: rapid.SampledFrom(transforms).Draw(t, "transform")}
			item := space() + column + space()
			if field.Transform == "bucket" || field.Transform == "truncate" {
				field.Argument = rapid.IntRange(1, 1<<31-1).Draw(t, "argument")
				item += fmt.Sprint(",", space(), field.Argument)
			}
			if field.Transform != "identity" {
				item = space() + field.Transform + "(" + item + ")"
			}
			wanted = append(wanted, field)
			items = append(items, item)
		}
		list := strings.Join(items, ",")
		if rapid.Bool().Draw(t, "brackets") {
			list = "[" + list + "]"
		}

		orders, err := tableTopic("partition.by=" + list)
		require.NoError(t, err)
		assert.Equal(t, wanted, orders.Table().PartitionBy)
	})
}

func FuzzPartitionBy(f *testing.F) {
	f.Add("[region, day(at), bucket(id, 16)]")
	f.Fuzz(func(t *testing.T, list string) {
		orders, err := tableTopic("partition.by=" + list)
		if err != nil {
			return
		}
		for _, field := range orders.Table().PartitionBy {
			assert.Contains(t, list, field.Column)
			assert.NotEmpty(t, field.Column)
		}
	})
}
