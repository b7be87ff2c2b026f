package torture

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tablescan"
)

// enableTables makes tables that commit as often as they can, so that faults meet commits and merges.
func (n *nemesis) enableTables() {
	for name, settings := range map[string]map[string]string{
		"plain":        {topic.TableValueType: "string", topic.TablePartitionBy: "[bucket(_kafka_value, 2)]"},
		"transactions": {topic.TableValueType: "string"},
		CopyTopic:      {topic.TableValueType: "json"},
		TableTopic:     {topic.TableValueType: "string"},
	} {
		changes := []kadm.AlterConfig{{Name: topic.TableEnable, Value: new("true")}, {Name: topic.TableCommitInterval, Value: new("1000")}}
		for setting, value := range settings {
			changes = append(changes, kadm.AlterConfig{Name: setting, Value: &value})
		}
		altered, err := kadm.NewClient(n.Client()).AlterTopicConfigs(rig.Patient(n.T), changes, name)
		require.NoError(n, err)
		require.NoError(n, altered[0].Err)
	}
}

// A tableReader reads the Iceberg tables from the store itself, so that no fault affects it.
type tableReader struct {
	http  string
	files *warehouse.Files
}

func (n *nemesis) newTableReader() tableReader {
	where, err := location.Parse(n.Store.StoreURL(n.Store.URL, "kafka"))
	require.NoError(n, err)
	where.S3.Credentials = s3.Credentials{Source: s3.Static, AccessKey: servers.AccessKey, SecretKey: servers.SecretKey}
	return tableReader{http: n.Brokers[0].HTTP, files: warehousetest.NewFiles(n.T, where)}
}

func placeOf(topic string, place tablescan.Place) Place {
	return Place{Partition: Partition{Topic: topic, Index: place.Partition}, Offset: place.Offset}
}

// readRows returns the rows of IcebergTopics.
func (r tableReader) readRows(ctx context.Context) (records []Record, err error) {
	for _, name := range Sources {
		rows, err := tablescan.Rows[tablescan.Record](ctx, r.http, name, r.files)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			records = append(records, Record{Place: placeOf(name, row.Place), Value: strings.TrimSpace(*row.Value)})
		}
	}
	letters, err := tablescan.Rows[tablescan.DeadLetter](ctx, r.http, CopyTopic+"~dlq", r.files)
	for _, letter := range letters {
		records = append(records, Record{Place: placeOf(CopyTopic, letter.Place), Value: strings.TrimSpace(string(letter.Value))})
	}
	return records, err
}

// readUpdateRows returns the rows of TableTopic's updates, whose values are in a header.
func (r tableReader) readUpdateRows(ctx context.Context) (records []Record, err error) {
	type updateRow struct {
		Place   tablescan.Place          `json:"_kafka_metadata"`
		Headers []struct{ Value []byte } `json:"_kafka_header"`
	}
	rows, err := tablescan.Rows[updateRow](ctx, r.http, TableTopic, r.files)
	for _, row := range rows {
		// The records that readTable puts at the partitions' ends have no header.
		if len(row.Headers) > 0 {
			records = append(records, Record{Place: placeOf(TableTopic, row.Place), Value: string(row.Headers[0].Value)})
		}
	}
	return records, err
}

func TestTheCheckOfRowsFindsEachAnomaly(t *testing.T) {
	update := func(value, transaction string) Update {
		return Update{Write: Write{Record: at(TableTopic, 0, 0, value), Transaction: transaction}}
	}
	kept, aborted := update("kept", "t2"), update("aborted", "t1")
	for name, c := range map[string]struct {
		damage func(*History)
		wanted []string
	}{
		"nothing":                   {func(*History) {}, nil},
		"a row twice":               {func(h *History) { h.Rows = append(h.Rows, h.Rows[0]) }, []string{DuplicatedRow}},
		"no row":                    {func(h *History) { h.Rows = h.Rows[1:] }, []string{MissingRow}},
		"an aborted record":         {func(h *History) { h.Rows = append(h.Rows, at("transactions", 0, 0, "aborted")) }, []string{StrayRow}},
		"another record's offset":   {func(h *History) { h.Rows[0].Offset++ }, []string{MissingRow, StrayRow}},
		"an update twice":           {func(h *History) { h.UpdateRows = append(h.UpdateRows, kept.Record) }, []string{DuplicatedRow}},
		"an update compacted first": {func(h *History) { h.UpdateRows = nil }, []string{MissingRow}},
		"an aborted update":         {func(h *History) { h.UpdateRows = append(h.UpdateRows, aborted.Record) }, []string{StrayRow}},
	} {
		h := soundHistory()
		h.Rows = slices.Clone(h.Final)
		h.Updates = []Update{kept, aborted}
		h.UpdateRows = []Record{kept.Record}
		c.damage(h)
		assert.ElementsMatch(t, c.wanted, slices.Collect(maps.Keys(CheckRows(h))), name)
	}
}
