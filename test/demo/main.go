// Command demo runs Yarder beside real servers, breaks things on the way, and checks
// that every record comes back. `make demo`, `make demo-cluster` and `make demo-tables` run it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/mattn/go-isatty"

	"github.com/yarder-project/yarder/test/servers"
)

var (
	cluster = flag.Bool("cluster", false, "show three brokers on PostgreSQL, and not the plugin")
	tables  = flag.Bool("tables", false, "show a topic that is an Iceberg table")
	stay    = flag.Bool("stay", isatty.IsTerminal(os.Stdout.Fd()), "keep the brokers running until Ctrl-C")
)

func main() {
	flag.Parse()
	servers.Isolate()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()

	switch {
	case interrupted && err != nil:
		fmt.Println("\nInterrupted. Everything has been stopped.")
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "The demo failed:", err)
		os.Exit(1)
	}
	fmt.Println("\nThe demo passed. Everything has been stopped.")
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "yarder-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	if *cluster {
		return showCluster(ctx, dir)
	}
	if *tables {
		return showTables(ctx, dir)
	}
	return showPlugin(ctx, dir)
}

func step(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }
