package registry_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// fill gives each of the registry's tables rows, some of which it changes and deletes again.
func fill(t *testing.T, registry *sr.Client) {
	ctx := t.Context()
	for _, l := range languages {
		create(t, registry, l.reference, sr.Schema{Type: l.kind, Schema: l.address})
		create(t, registry, l.kind.String(), l.orderWith(""))
		create(t, registry, l.kind.String(), l.orderWith(l.optional))
	}
	require.NoError(t, registry.DeleteSchema(ctx, "AVRO", 1, sr.SoftDelete))
	require.NoError(t, registry.DeleteSchema(ctx, "JSON", 1, sr.SoftDelete))
	require.NoError(t, registry.DeleteSchema(ctx, "JSON", 1, sr.HardDelete))
	require.NoError(t, registry.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatFull})[0].Err)
	require.NoError(t, registry.SetMode(ctx, sr.ModeReadOnly, "PROTOBUF")[0].Err)
}

// contents returns all that fill has left, as the API shows it.
func contents(t *testing.T, b broker) (answers []string) {
	paths := []string{"/schemas?deleted=true", "/config", "/mode/PROTOBUF", "/subjects/address.json/versions/1/referencedby"}
	for _, path := range paths {
		status, body, err := servers.Get(t.Context(), strings.TrimPrefix(b.url, "http://"), path)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, status, body)
		answers = append(answers, body)
	}
	return answers
}

func TestARestoreBringsTheSchemasBackAndGivesNoLostIDOutAgain(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	b := serve(t, "--store", bucket)
	registry := b.registry(t)
	fill(t, registry)
	want := contents(t, b)
	b.Stop(rig.Patience)
	before := time.Now().Format(time.RFC3339Nano)

	require.NoError(t, b.Start(t.Context()))
	given := []int{create(t, registry, "lost", recordWith("lost", "int")).ID}
	b.Stop(rig.Patience)

	past := serve(t, "--store", bucket, "--attach", "--at", before)
	assert.Equal(t, want, contents(t, past))
	_, err := past.registry(t).CreateSchema(t.Context(), "new", recordWith("new", "int"))
	requireCode(t, 42205, err)
	requireCode(t, 42205, past.registry(t).SetMode(t.Context(), sr.ModeReadWrite)[0].Err)

	// The same moment is restored twice, so the second restore loses an id that was given out after the first.
	for _, field := range []string{"second", "third"} {
		require.NoError(t, os.RemoveAll(b.DataDir()))
		rig.Output(t, 0, servers.YarderCommand("restore", "--store", bucket, "--data", b.DataDir(), "--at", before))
		require.NoError(t, b.Start(t.Context()))
		assert.Equal(t, want, contents(t, b))
		id := create(t, registry, "lost", recordWith(field, "int")).ID
		assert.Greater(t, id, slices.Max(given))
		given = append(given, id)
		b.Stop(rig.Patience)
	}
}

func TestTheSchemasMoveToPostgreSQLAndAreRestoredFromItsJournal(t *testing.T) {
	database := rig.NewDatabase(t)
	t.Parallel()
	bucket := t.TempDir()
	lone := serve(t, "--store", bucket)
	fill(t, lone.registry(t))
	last := create(t, lone.registry(t), "last", recordWith("last", "int"))
	want := contents(t, lone)
	lone.Stop(rig.Patience)

	rig.Output(t, 0, servers.YarderCommand("move-catalog", "--store", bucket, "--data", lone.DataDir(), "--catalog", database))
	moved := serve(t, "--store", bucket, "--catalog", database)
	assert.Equal(t, want, contents(t, moved))
	assert.Equal(t, last.ID+1, create(t, moved.registry(t), "last", recordWith("next", "int")).ID)
	require.NoError(t, moved.registry(t).DeleteSchema(t.Context(), "AVRO", 1, sr.HardDelete))
	want = contents(t, moved)
	moved.Stop(rig.Patience)

	database = rig.NewDatabase(t)
	rig.Output(t, 0, servers.YarderCommand("restore", "--store", bucket, "--catalog", database))
	assert.Equal(t, want, contents(t, serve(t, "--store", bucket, "--catalog", database)))
}
