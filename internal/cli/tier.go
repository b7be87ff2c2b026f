package cli

import (
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tier"
)

// gcPercent keeps the heap close to its budgets. It is nearly all buffers with
// no pointers in them, so frequent collections cost little.
const gcPercent = 30

func tierCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "tier",
		Short: "Run the daemon behind the Kafka plugin (the plugin does this for you)",
		Long: `Run the daemon behind the Kafka plugin.

The plugin starts this command, gives it the broker's rsm.config.* settings on
standard input, and replaces it if it dies. It ends when its standard input
closes, and ignores SIGINT, SIGTERM and SIGHUP, which reach it while Kafka is
still draining. There is no need to run it by hand.`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command) error {
			if file, ok := cmd.InOrStdin().(*os.File); ok && isDevice(file) {
				return errors.New("this command is for the Kafka plugin to run; see 'yarder tier --help'")
			}
			signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(gcPercent)
			}
			err := tier.Run(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			if errors.Is(err, tier.ErrRefused) {
				return errReported
			}
			return err
		}),
	}
}

// isDevice is true of a terminal, where a daemon that ignores Ctrl-C would trap its user.
func isDevice(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
