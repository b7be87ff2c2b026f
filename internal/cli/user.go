package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/yarder-project/yarder/internal/tools/admin"
	"github.com/yarder-project/yarder/internal/tools/secretfile"
)

func userCommand() *cobra.Command {
	return parentCommand("user", "List, create and delete SCRAM users", userListCommand(), userCreateCommand(), userDeleteCommand())
}

func userListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the users that have SCRAM credentials in the cluster",
		Example: `  yarder user list`,
		Args:    cobra.NoArgs,
	}
	run := func(ctx context.Context, s *session) error {
		users, err := s.cluster.ListUsers(ctx)
		return showTable(s, users, err, "USER,MECHANISMS", func(u admin.User) []any {
			return []any{u.Name, strings.Join(u.Mechanisms, ",")}
		})
	}
	return clientCommand{run: run}.bind(cmd)
}

func userCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create USER",
		Aliases: []string{"set-password"},
		Short:   "Create a user, or change its password",
		Long: `Create a user, or change its password.

The password comes from --password-file, or else from standard input; a terminal is
asked for it. It is set for both SCRAM-SHA-256 and SCRAM-SHA-512, and only salted
hashes are sent. A new user can do nothing until 'yarder acl create' gives it rights.`,
		Example: `  yarder user create alice
  yarder user create alice --password-file alice.password`,
		Args: oneName("user"),
	}
	path := cmd.Flags().String("password-file", "", "a `file` with the new password")

	// The password is read before the connection is made, so that typing it does not count against --timeout.
	var password string
	check := func() (err error) {
		password, err = newPassword(cmd, *path)
		if err != nil {
			return failure{fmt.Errorf("read the new password: %w", err)}
		}
		return nil
	}
	run := func(ctx context.Context, s *session) error {
		outcomes, err := s.cluster.SetPassword(ctx, s.args[0], password)
		return s.showOutcomes(outcomes, err, "Set the password of user %s.")
	}
	return clientCommand{check: check, run: run}.bind(cmd)
}

func newPassword(cmd *cobra.Command, path string) (string, error) {
	if path != "" && path != "-" {
		return secretfile.Load(path)
	}
	if file, ok := cmd.InOrStdin().(*os.File); ok && isTerminal(file) {
		return askForPassword(file, cmd.ErrOrStderr())
	}
	return secretfile.Read(cmd.InOrStdin())
}

func askForPassword(terminal *os.File, prompts io.Writer) (string, error) {
	var answers []string
	for _, prompt := range []string{"New password: ", "Again: "} {
		fmt.Fprint(prompts, prompt)
		answer, err := term.ReadPassword(int(terminal.Fd()))
		fmt.Fprintln(prompts)
		if err != nil {
			return "", err
		}
		answers = append(answers, string(answer))
	}
	if answers[0] != answers[1] {
		return "", errors.New("the two differ")
	}
	return secretfile.Read(strings.NewReader(answers[0]))
}

func userDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete USER...",
		Short: "Delete users' credentials; their ACLs stay",
		Example: `  yarder user delete alice
  yarder acl delete --principal User:alice`,
		Args: someNames("user"),
	}
	run := func(ctx context.Context, s *session) error {
		outcomes, err := s.cluster.DeleteUsers(ctx, s.args)
		return s.showOutcomes(outcomes, err, "Deleted user %s.")
	}
	return clientCommand{run: run}.bind(cmd)
}
