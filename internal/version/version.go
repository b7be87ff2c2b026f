// Package version names the release. The plugin's jar is built from the same
// VERSION file, and the two refuse to work together when they differ.
package version

import (
	_ "embed"
	"strings"
)

//go:embed VERSION
var file string

// String returns the release number, such as "0.1.0".
func String() string { return strings.TrimSpace(file) }
