package internal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const importPrefix = "github.com/yarder-project/yarder/internal/"

// foundations are what every program may build on.
var foundations = []string{"deadline", "panics", "version", "kafka", "storage", "monitor"}

// mayImport lists, for each directory here, the other directories that its packages may import.
// No program imports another, no foundation imports a program, and only cli puts the programs together.
var mayImport = map[string][]string{
	"deadline": nil,
	"panics":   nil,
	"version":  nil,
	"kafka":    {"deadline", "panics"},
	"storage":  {"deadline", "panics", "kafka"},
	"monitor":  {"deadline", "panics", "version", "storage"},

	"tier":   foundations,
	"broker": foundations,
	"tools":  foundations,

	"cli": slices.Concat(foundations, []string{"tier", "broker", "tools"}),
}

func TestNoProgramImportsAnotherAndNoFoundationImportsAProgram(t *testing.T) {
	checked := 0
	err := fs.WalkDir(os.DirFS("."), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		from := topDirectory(path)
		allowed, known := mayImport[from]
		require.True(t, known, "add internal/%s to mayImport, and to docs/architecture.md", from)

		for _, imported := range internalImports(t, path) {
			checked++
			if to := topDirectory(imported); to != from {
				assert.Contains(t, allowed, to, "internal/%s imports internal/%s", path, imported)
			}
		}
		return nil
	})
	require.NoError(t, err)
	assert.Positive(t, checked)
}

func topDirectory(path string) string {
	top, _, _ := strings.Cut(path, "/")
	return top
}

// internalImports returns the packages under internal/ that a file imports.
func internalImports(t *testing.T, path string) (packages []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
	require.NoError(t, err)
	for _, spec := range file.Imports {
		if name, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), importPrefix); ok {
			packages = append(packages, name)
		}
	}
	return packages
}
