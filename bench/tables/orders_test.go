package tables_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
)

const orderSchema = `{"type": "record", "name": "Order", "fields": [
	{"name": "id", "type": "long"},
	{"name": "created", "type": {"type": "long", "logicalType": "timestamp-millis"}},
	{"name": "customer", "type": "string"},
	{"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["NEW", "PAID", "SHIPPED"]}},
	{"name": "total", "type": "double"},
	{"name": "gift", "type": "boolean"},
	{"name": "coupon", "type": ["null", "string"]},
	{"name": "address", "type": {"type": "record", "name": "Address", "fields": [
		{"name": "street", "type": "string"}, {"name": "city", "type": "string"}, {"name": "zip", "type": "int"}]}},
	{"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
		{"name": "sku", "type": "string"}, {"name": "title", "type": "string"},
		{"name": "quantity", "type": "int"}, {"name": "price", "type": "double"}]}}},
	{"name": "note", "type": "string"}]}`

// distinctOrders is so many that a value does not come again within a page or a dictionary of Parquet.
const distinctOrders = 65_536

// orders returns made-up records of about 1 KiB in Confluent's wire format. Each has 30 values.
func orders(b *testing.B, schemaID int) (values [][]byte) {
	codec, err := avro.Parse(orderSchema)
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	words := func(count int) string {
		chosen := make([]string, count)
		for i := range chosen {
			chosen[i] = fmt.Sprintf("word%03x", random.IntN(2000))
		}
		return strings.Join(chosen, " ")
	}

	for id := range int64(distinctOrders) {
		var lines []any
		for range 5 {
			lines = append(lines, map[string]any{
				"sku":      fmt.Sprintf("sku-%05d", random.IntN(10_000)),
				"title":    words(6),
				"quantity": random.Int32N(10),
				"price":    float64(random.IntN(10_000)) / 100,
			})
		}
		order := map[string]any{
			"id":       id,
			"created":  time.UnixMilli(1_800_000_000_000 + id),
			"customer": fmt.Sprintf("%016x", random.Uint64()),
			"status":   []string{"NEW", "PAID", "SHIPPED"}[random.IntN(3)],
			"total":    float64(random.IntN(100_000)) / 100,
			"gift":     random.IntN(2) == 0,
			"coupon":   nil,
			"address":  map[string]any{"street": words(3), "city": words(1), "zip": random.Int32N(100_000)},
			"lines":    lines,
			"note":     words(77),
		}
		if id%4 == 0 {
			order["coupon"] = words(1)
		}
		header := binary.BigEndian.AppendUint32([]byte{0}, uint32(schemaID))
		value, err := codec.AppendEncode(header, order)
		require.NoError(b, err)
		values = append(values, value)
	}
	return values
}
