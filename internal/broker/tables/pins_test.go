package tables_test

// These imports keep the modules in go.mod until the packages that use them have been written.
import (
	_ "github.com/apache/arrow-go/v18/parquet/pqarrow"
	_ "github.com/apache/iceberg-go/catalog/rest"
	_ "github.com/apache/iceberg-go/table"
	_ "github.com/bufbuild/protocompile"
	_ "github.com/santhosh-tekuri/jsonschema/v6"
	_ "github.com/twmb/avro"
	_ "github.com/twmb/franz-go/pkg/sr"
	_ "google.golang.org/protobuf/types/dynamicpb"
)
