// Package tablescan reads a broker's Iceberg tables inside a test's process, with iceberg-go's scanner.
package tablescan

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/test/servers"
)

// A Place is the column _kafka_metadata.
type Place struct {
	Partition int32
	Offset    int64
}

// A Record is a row of a table whose keys and values are strings.
type Record struct {
	Key   *string `json:"_kafka_key"`
	Value *string `json:"_kafka_value"`
	Place `json:"_kafka_metadata"`
}

// A DeadLetter is a row of a dead-letter table.
type DeadLetter struct {
	Place
	Value  []byte
	Reason string
}

// Load asks a broker's REST catalog for a table of the default namespace.
func Load(ctx context.Context, httpAddress, name string, files *warehouse.Files) (*table.Table, error) {
	status, body, err := servers.Get(ctx, httpAddress, "/iceberg/v1/namespaces/default/tables/"+name)
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("load %s: %d %s", name, status, body)
	}
	var reply struct {
		Location string `json:"metadata-location"`
		Metadata json.RawMessage
	}
	if err := json.Unmarshal([]byte(body), &reply); err != nil {
		return nil, err
	}
	metadata, err := table.ParseMetadataBytes(reply.Metadata)
	if err != nil {
		return nil, err
	}
	openFiles := func(ctx context.Context) (io.IO, error) { return files.IO(ctx), nil }
	return table.New(table.Identifier{"default", name}, metadata, reply.Location, openFiles, nil), nil
}

// Rows returns all rows of a table, each decoded from JSON into a T.
func Rows[T any](ctx context.Context, httpAddress, name string, files *warehouse.Files) (rows []T, err error) {
	loaded, err := Load(ctx, httpAddress, name, files)
	if err != nil {
		return nil, err
	}
	_, batches, err := loaded.Scan().ToArrowRecords(ctx)
	if err != nil {
		return nil, err
	}
	for batch, err := range batches {
		if err != nil {
			return nil, err
		}
		data, err := batch.MarshalJSON()
		batch.Release()
		if err != nil {
			return nil, err
		}
		var some []T
		if err := json.Unmarshal(data, &some); err != nil {
			return nil, err
		}
		rows = append(rows, some...)
	}
	return rows, nil
}
