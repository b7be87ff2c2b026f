// Package substrait takes the place of the module that has Substrait's function definitions, by a line in Yarder's go.mod.
//
// iceberg-go parses all those definitions when the process starts, which takes over 100 ms and 30 MB in every command and every broker.
// It needs them only to filter the rows of a scan, which Yarder never asks of it. So this module has none, and a scan
// with a row filter fails. Planning one, which uses only the manifests, still works.
//
// The replacement can go once iceberg-go's table/substrait loads the definitions on first use.
package substrait

import "embed"

//go:embed extensions
var extensions embed.FS

// GetSubstraitExtensionsFS is what substrait-go calls.
func GetSubstraitExtensionsFS() embed.FS { return extensions }
