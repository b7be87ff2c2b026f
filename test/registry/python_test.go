package registry_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/test/rig"
)

func TestConfluentsPythonSerializersWriteAndReadEachKindWithReferencesAndEvolution(t *testing.T) {
	python := rig.Python(t, "confluent",
		"confluent-kafka[avro,protobuf,json]==2.16.2", "fastavro==1.15.0", "protobuf==7.37.1", "jsonschema==4.26.0")
	t.Parallel()
	b := serve(t)

	stdout, _ := rig.Output(t, 0, exec.Command(python, "-B", "testdata/serializers.py", b.Address, b.url))
	var want []string
	for _, topic := range []string{"avro", "protobuf", "json"} {
		want = append(want,
			topic+` refused a conflicting schema with 409`,
			topic+` read {"to": {"city": "Oslo"}}`,
			topic+` read {"note": "fragile", "to": {"city": "Lima"}}`,
			topic+` read {"note": "looked up", "to": {"city": "Pune"}}`,
			topic+` has versions [1, 2] with 1 reference`)
	}
	assert.Equal(t, want, strings.Split(strings.TrimSpace(stdout), "\n"))
}
