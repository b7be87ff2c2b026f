package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "yarder", version.String())
			return err
		}),
	}
}
