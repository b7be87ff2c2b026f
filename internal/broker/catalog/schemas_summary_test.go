package catalog_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

func TestASubjectIsSummarizedByItsNewestVersion(t *testing.T) {
	onBoth(t, func(h harness) {
		add := func(subject string, version int, kind schema.Kind) catalog.SubjectVersion {
			stored := catalog.Schema{Digest: fmt.Sprint(subject, version), Definition: schema.Definition{Kind: kind, Text: "{}"}}
			seen := must(h.Subject(h.Context(), subject))(h)
			return must(h.AddVersion(h.Context(), seen, catalog.NewVersion{Version: version, Schema: stored}))(h)
		}
		add("a", 1, schema.Avro)
		newest := add("a", 5, schema.JSON)
		only := add("B", 1, schema.Protobuf)
		assert.Equal(h, []catalog.SubjectSummary{
			{Name: "B", Versions: 1, Latest: 1, ID: only.ID, Kind: schema.Protobuf, CreatedAt: only.CreatedAt},
			{Name: "a", Versions: 2, Latest: 5, ID: newest.ID, Kind: schema.JSON, CreatedAt: newest.CreatedAt},
		}, must(h.SubjectSummaries(h.Context()))(h))
	})
}
