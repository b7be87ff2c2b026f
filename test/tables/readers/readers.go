// Package readers reads Iceberg tables with libraries that share no code with Yarder, and returns rows that can be compared.
//
// Every reader gives the same Go value for the same Iceberg value:
//
//	null, boolean, string    nil, bool, string
//	int, long                int64
//	float, double            float64, or "NaN", "Infinity" or "-Infinity"
//	decimal                  "12.30", with all the digits of its scale
//	binary, fixed            a string of lower-case hexadecimal digits
//	uuid                     "123e4567-e89b-12d3-a456-426614174000"
//	date, time               "2024-02-29", "23:59:59.000001"
//	timestamp, timestamptz   "2024-02-29T23:59:59.000001", and the same in UTC with a "Z"
//	list, struct             []any, map[string]any
//	map                      map[string]any, in which a key that is no string is written as JSON
package readers

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A Row has a value for each column, by its name.
type Row = map[string]any

// A Catalog is the properties of a client of a REST catalog. It is nil if only metadata files are read.
type Catalog map[string]string

// At returns the Catalog at a URL.
func At(url string) Catalog { return Catalog{"uri": url} }

// Of returns a broker's built-in Catalog.
func Of(broker *servers.Yarder) Catalog { return At("http://" + broker.HTTP + "/iceberg") }

// As signs in with a password. Each reader turns these two into its own library's properties.
func (c Catalog) As(user, password string) Catalog {
	signedIn := maps.Clone(c)
	signedIn["user"] = user
	signedIn["password"] = password
	return signedIn
}

// A Reader returns the rows of each table, in no order. A table is NAMESPACE.TABLE, or the file:// location of a metadata file.
// Each call starts a process, so a test should read all of its tables by one.
type Reader func(t testing.TB, catalog Catalog, tables ...string) map[string][]Row

// Each runs a subtest for each Reader. That of PyIceberg is left to `make test-all`.
func Each(t *testing.T, test func(t *testing.T, read Reader)) {
	t.Run("Java", func(t *testing.T) { test(t, Java) })
	t.Run("PyIceberg", func(t *testing.T) { test(t, PyIceberg) })
}

// PyIceberg is a Reader.
func PyIceberg(t testing.TB, catalog Catalog, tables ...string) map[string][]Row {
	t.Helper()
	python := rig.Python(t, "pyiceberg", servers.PyIcebergRequirements...)
	return read(t, exec.Command(python, sourcePath("read_tables.py")), catalog, tables)
}

// Java is a Reader with Iceberg's own library.
func Java(t testing.TB, catalog Catalog, tables ...string) map[string][]Row {
	t.Helper()
	return read(t, JavaCommand(t, sourcePath("ReadTables.java"), "ReadTables"), catalog, tables)
}

func sourcePath(name string) string {
	return filepath.Join(servers.Root(), "test", "tables", "readers", "testdata", name)
}

// JavaCommand compiles a program that uses Iceberg's library, once for each version of it, and returns a command that runs it.
func JavaCommand(t testing.TB, source, mainClass string, args ...string) *exec.Cmd {
	t.Helper()
	jars, err := servers.IcebergJars(t.Context())
	require.NoError(t, err)
	classPath := filepath.Join(jars, "*")
	text, err := os.ReadFile(source)
	require.NoError(t, err)

	digest := sha256.Sum256(append(text, jars...))
	classes, err := servers.Cached(fmt.Sprintf("iceberg-classes-%x", digest[:6]), func(dir string) error {
		// The jars name annotations and other jars that are not needed.
		javac := exec.Command("javac", "-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-d", dir, "-cp", classPath, source)
		if output, err := javac.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
	require.NoError(t, err)

	options := []string{"-Xmx512m", "-Djava.io.tmpdir=" + t.TempDir(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}
	cmd := exec.Command("java", slices.Concat(servers.QuickJVM, options, []string{"-cp", classes + ":" + classPath, mainClass}, args)...)
	cmd.Env = environment()
	return cmd
}

// environment has credentials for the store, and neither its address nor its region, which the catalog must give.
func environment() []string {
	return servers.Environment("AWS_ACCESS_KEY_ID="+servers.AccessKey, "AWS_SECRET_ACCESS_KEY="+servers.SecretKey)
}

func read(t testing.TB, cmd *exec.Cmd, catalog Catalog, tables []string) map[string][]Row {
	t.Helper()
	request, err := json.Marshal(map[string]any{"catalog": catalog, "tables": tables})
	require.NoError(t, err)
	cmd.Stdin = bytes.NewReader(request)
	cmd.Env = environment()
	stdout, _ := rig.Output(t, 0, cmd)

	var rows map[string][]Row
	decoder := json.NewDecoder(bytes.NewReader([]byte(stdout)))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&rows), stdout)
	for _, table := range rows {
		for _, row := range table {
			withGoNumbers(row)
		}
	}
	return rows
}

// withGoNumbers replaces each json.Number. Both readers write a floating-point number with a point or an exponent.
func withGoNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if integer, err := v.Int64(); err == nil {
			return integer
		}
		// The decoder has checked its form.
		number, _ := v.Float64()
		return number
	case []any:
		for i := range v {
			v[i] = withGoNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = withGoNumbers(v[key])
		}
	}
	return value
}
