// Command yarder keeps Apache Kafka logs in object storage.
package main

import (
	"os"

	"github.com/yarder-project/yarder/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
