// Package cli is the yarder command, one file for each subcommand. It returns an
// exit status and never ends the process itself.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/panics"
)

// Exit statuses.
const (
	exitOK     = 0
	exitFailed = 1
	exitUsage  = 2
)

// Groups of commands in the help.
const (
	brokerGroup = "broker"
	clientGroup = "client"
	bucketGroup = "bucket"
)

// errReported is a failure that its command has already explained.
var errReported = errors.New("failed")

// A failure is an error of a command's work, as opposed to one in its arguments.
type failure struct{ error }

// action adapts a command's work for cobra. It marks the work's error or panic as a failure, which Main tells from misuse.
func action(work func(cmd *cobra.Command) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		if err := panics.Catch(func() error { return work(cmd) }); err != nil {
			return failure{err}
		}
		return nil
	}
}

func rootCommand(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:           "yarder",
		Short:         "Apache Kafka logs in object storage",
		SilenceErrors: true,
		SilenceUsage:  true,

		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return configure(cmd, args) },
	}
	root.AddGroup(
		&cobra.Group{ID: brokerGroup, Title: "The broker:"},
		&cobra.Group{ID: clientGroup, Title: "A running cluster, whether Yarder or Kafka:"},
		&cobra.Group{ID: bucketGroup, Title: "A tiered bucket, whether Yarder or Aiven's plugin wrote it:"},
	)
	root.AddCommand(serveCommand(), restoreCommand(), moveCommand(), migrateCommand())
	root.AddCommand(topicCommand(), groupCommand(), produceCommand(), consumeCommand(), aclCommand(), userCommand())
	root.AddCommand(tierCommand(), versionCommand())
	root.AddCommand(doctorCommand(), lsCommand(), catCommand(), verifyCommand(), auditCommand(), gcCommand(), rewrapCommand())
	addConfigFlag(root)
	completeChoices(root)
	root.SetArgs(args)
	return root
}

// Main runs the command that args name, and returns the exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(context.Background())
	if err == nil {
		return exitOK
	}
	failed, ok := errors.AsType[failure](err)
	if !ok {
		fmt.Fprintf(stderr, "yarder: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitUsage
	}
	if !errors.Is(failed.error, errReported) {
		fmt.Fprintf(stderr, "yarder: %v\n", err)
	}
	return exitFailed
}
