package rows_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// benchmarkTable returns a table, and records for it of 60 fields each. They are about 1 KiB in Avro.
func benchmarkTable(b *testing.B, format string) (*table, [][]byte) {
	const groups = 20
	var avroFields []string
	var protoFields string
	for i := range groups {
		avroFields = append(avroFields, fmt.Sprint("s", i), "string", fmt.Sprint("n", i), `["null","long"]`, fmt.Sprint("d", i), "double")
		protoFields += fmt.Sprintf("string s%d = %d; int64 n%[1]d = %[3]d; double d%[1]d = %[4]d;", i, 3*i+1, 3*i+2, 3*i+3)
	}
	tb := flattened(b, topic.FormatSchemaID)
	avroWriter := tb.avro(avroFields...)
	protoWriter := tb.protobuf(protoFields)
	if format == "JSON" {
		tb = flattened(b, topic.FormatJSON)
	}

	random := rand.New(rand.NewPCG(1, 2))
	values := make([][]byte, 8192)
	for i := range values {
		record := map[string]any{}
		for j := range groups {
			record[fmt.Sprint("s", j)] = fmt.Sprintf("customer %08d of warehouse %06d", random.IntN(1<<j), random.IntN(100))
			record[fmt.Sprint("n", j)] = random.Int64N(1 << (2 * j))
			record[fmt.Sprint("d", j)] = float64(random.IntN(1<<j)) + 0.25
		}
		text, err := json.Marshal(record)
		if err != nil {
			b.Fatal(err)
		}
		switch format {
		case "Avro":
			values[i] = avroWriter.encode(record)
		case "Protobuf":
			values[i] = protoWriter.message(string(text))
		default:
			values[i] = text
		}
	}
	var size int64
	for _, value := range values {
		size += int64(len(value))
	}
	b.SetBytes(size)
	return tb, values
}

func BenchmarkConvert(b *testing.B) {
	for _, format := range []string{"Avro", "Protobuf", "JSON"} {
		b.Run(format, func(b *testing.B) {
			tb, values := benchmarkTable(b, format)
			for b.Loop() {
				for _, value := range values {
					if err := tb.try(rows.Record{Value: value}); err != nil {
						b.Fatal(err)
					}
				}
				tb.builder.Flush()
			}
		})
	}
}

// BenchmarkParquet writes the rows of BenchmarkConvert/Avro, to show what the conversion adds to the least that a table costs.
func BenchmarkParquet(b *testing.B) {
	tb, values := benchmarkTable(b, "Avro")
	tb.add(values...)
	batch := tb.builder.Flush()[0].Rows
	properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Zstd))
	for b.Loop() {
		file, err := pqarrow.NewFileWriter(batch.Schema(), io.Discard, properties, pqarrow.DefaultWriterProps())
		if err != nil {
			b.Fatal(err)
		}
		if err := file.Write(batch); err != nil {
			b.Fatal(err)
		}
		if err := file.Close(); err != nil {
			b.Fatal(err)
		}
	}
}
