package rows

import (
	"strings"
	"sync"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// DeadLetterSchema returns the schema of every dead-letter table. A catalog numbers a new table's fields afresh, depth first or breadth
// first. The one nested column is last so that both ways give the ids here.
func DeadLetterSchema() *iceberg.Schema {
	types := iceberg.PrimitiveTypes
	header := &iceberg.StructType{FieldList: []iceberg.NestedField{
		{ID: 10, Name: "key", Type: types.String},
		{ID: 11, Name: "value", Type: types.Binary},
	}}
	return iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "topic_id", Type: types.String, Required: true},
		iceberg.NestedField{ID: 2, Name: "partition", Type: types.Int32, Required: true},
		iceberg.NestedField{ID: 3, Name: "offset", Type: types.Int64, Required: true},
		iceberg.NestedField{ID: 4, Name: "timestamp", Type: types.Int64},
		iceberg.NestedField{ID: 5, Name: "key", Type: types.Binary},
		iceberg.NestedField{ID: 6, Name: "value", Type: types.Binary},
		iceberg.NestedField{ID: 7, Name: "reason", Type: types.String},
		iceberg.NestedField{ID: 8, Name: "headers", Type: &iceberg.ListType{ElementID: 9, Element: header}},
	)
}

var deadLetterLayout = sync.OnceValue(func() *layout {
	// The schema is a constant, and a test shows that it can be written.
	l, _ := newLayout(DeadLetterSchema(), nil)
	return l
})

// maxReason bounds the text of a reason, which may quote the record's names.
const maxReason = 2048

// DeadLetters collects the records that could not be converted, as rows of DeadLetterSchema. It is for one goroutine.
//
// Each row is an Upsert by topic id, partition and offset, so a record that is written again after a crash still has one row.
type DeadLetters struct {
	batchList
	topicID []byte
}

// NewDeadLetters returns an empty collection for a topic.
func NewDeadLetters(topicID topic.ID) *DeadLetters {
	return &DeadLetters{topicID: []byte(topicID.String())}
}

// Add appends a record, with all its bytes and headers.
func (d *DeadLetters) Add(record Record, reason error) {
	batch := d.batchFor(deadLetterLayout)
	batch.idFields = []int{1, 2, 3}
	batch.operations = append(batch.operations, Upsert)
	batch.root.next()

	columns := batch.root.columns
	columns[0].putBytes(d.topicID)
	columns[1].putNumber(int64(record.Partition))
	columns[2].putNumber(record.Offset)
	columns[3].putNumber(record.Timestamp)
	columns[4].putNullable(record.Key)
	columns[5].putNullable(record.Value)
	text := reason.Error()
	columns[6].putText(text[:min(len(text), maxReason)])

	headers := columns[7].columns[0]
	for _, header := range record.Headers {
		headers.next()
		headers.columns[0].putText(header.Key)
		headers.columns[1].putNullable(header.Value)
	}
	columns[7].putNumber(int64(headers.rows()))
}

func (c *column) putNullable(data []byte) {
	if data == nil {
		c.putNull()
		return
	}
	c.putBytes(data)
}

func (c *column) putText(text string) { c.putBytes([]byte(strings.ToValidUTF8(text, "\uFFFD"))) }
