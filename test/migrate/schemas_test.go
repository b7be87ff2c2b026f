package migrate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A brokerWithRegistry is a Yarder that serves a schema registry.
type brokerWithRegistry struct {
	*servers.Yarder
	url      string
	registry *sr.Client
}

func serveWithRegistry(t *testing.T) brokerWithRegistry {
	address := fmt.Sprint("127.0.0.1:", servers.FreePort())
	b := brokerWithRegistry{Yarder: rig.Serve(t, "--schema-registry", address), url: "http://" + address}
	var err error
	b.registry, err = sr.NewClient(sr.URLs(b.url))
	require.NoError(t, err)
	return b
}

// registerRecord registers an Avro record with no fields, and returns its id.
func (b brokerWithRegistry) registerRecord(t *testing.T, subject, name string) int {
	text := fmt.Sprintf(`{"type":"record","name":%q,"fields":[]}`, name)
	registered, err := b.registry.CreateSchema(rig.Patient(t), subject, sr.Schema{Schema: text})
	require.NoError(t, err)
	return registered.ID
}

func TestSchemasMoveAtTheirIDs(t *testing.T) {
	t.Parallel()
	source := serveWithRegistry(t)
	yarder := serveWithRegistry(t)
	ctx := rig.Patient(t)
	createTopic(t, source.Address, "orders", 1)
	order := source.registerRecord(t, "orders-value", "Order")
	start := []string{"start", "--source", source.Address, "--topics", "orders", "--source-schema-registry", source.url}

	// Yarder has given the same id to another schema.
	require.Equal(t, order, yarder.registerRecord(t, "trial", "Trial"))
	assert.Contains(t, migrate(t, 1, yarder.Address, start...), "conflict")
	assert.Empty(t, migrations(t, yarder.Address))
	for _, how := range []sr.DeleteHow{sr.SoftDelete, sr.HardDelete} {
		_, err := yarder.registry.DeleteSubject(ctx, "trial", how)
		require.NoError(t, err)
	}

	migrate(t, 0, yarder.Address, start...)
	awaitStatus(t, yarder.Address, func(c *assert.CollectT, status migration.Status) { assert.Equal(c, new(1), status.Schemas) })
	own := yarder.registerRecord(t, "returns-value", "Return")
	late := source.registerRecord(t, "orders-key", "Key")
	assert.Greater(t, own, late)
	migrate(t, 0, yarder.Address, "finish", "--topics", "orders")

	source.Kill()
	for id, name := range map[int]string{order: "Order", late: "Key", own: "Return"} {
		found, err := yarder.registry.SchemaByID(ctx, id)
		require.NoError(t, err)
		assert.Contains(t, found.Schema, name)
	}
	assert.Equal(t, order, yarder.registerRecord(t, "orders-value", "Order"))
}
