package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

const (
	defaultBroker = "127.0.0.1:9092"

	// commandLineOnly is the annotation of a flag that no variable and no file can set.
	commandLineOnly = "command-line-only"
	// settingAlias is the annotation of a flag that has another name in a variable or a file.
	settingAlias = "setting-alias"

	defaultTimeout = 30 * time.Second

	commandConfigFlag = "command-config"
	// yarderConfigFlag takes the place of commandConfigFlag in a command that has that for another cluster.
	yarderConfigFlag = "yarder-command-config"
)

// connectionFlags adds the flags that say how to reach a cluster. Their names are unlike those of serve,
// so that a broker's certificate or variables are never taken for a client's.
func connectionFlags(flags *pflag.FlagSet, c *admin.Connection, defaultBrokers ...string) {
	flags.StringSliceVar(&c.Brokers, "brokers", defaultBrokers, "the `addresses` of some of the cluster's brokers")
	propertiesFlag(flags, c)
	flags.BoolVar(&c.TLS, "tls", false, "connect by TLS, and trust the system's authorities unless --tls-ca names others")
	flags.StringVar(&c.CAFile, "tls-ca", "", "a PEM `file` of the authorities to trust; implies --tls")
	flags.StringVar(&c.CertFile, "tls-client-cert", "", "a PEM `file` with this client's certificate; implies --tls")
	flags.StringVar(&c.KeyFile, "tls-client-key", "", "a PEM `file` with its key")
	flags.StringVar(&c.Mechanism, "sasl-mechanism", "",
		"the `name` of one: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 (the default with a user) or OAUTHBEARER (with a token)")
	flags.StringVar(&c.User, "sasl-user", "", "the `name` to sign in with")
	flags.StringVar(&c.PasswordFile, "sasl-password-file", "", "a `file` with that user's password")
	flags.StringVar(&c.TokenFile, "sasl-token-file", "", "a `file` with an OAuth token; read again at each sign-in")
}

// propertiesFlag adds --command-config, or --yarder-command-config if the command has taken that name for another cluster.
// A variable or a file calls it command-config either way, so that Yarder's credentials are never taken for the other's.
func propertiesFlag(flags *pflag.FlagSet, c *admin.Connection) {
	if flags.Lookup(commandConfigFlag) == nil {
		flags.StringVar(&c.PropertiesFile, commandConfigFlag, "", "a Kafka client's properties `file`, for TLS and SASL")
		return
	}
	c.PropertiesFlag = "--" + yarderConfigFlag
	flags.StringVar(&c.PropertiesFile, yarderConfigFlag, "", "a Kafka client's properties `file`, for TLS and SASL to Yarder")
	flags.Lookup(yarderConfigFlag).Annotations = map[string][]string{settingAlias: {commandConfigFlag}}
}

// clientFlags are those that every command for a running cluster has.
type clientFlags struct {
	connection admin.Connection
	timeout    time.Duration
	asJSON     bool
}

func (f *clientFlags) define(flags *pflag.FlagSet) {
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	connectionFlags(flags, &f.connection, defaultBroker)
	timeout := cmp.Or(f.timeout, defaultTimeout)
	spanFlag(flags, &f.timeout, "timeout", timeout, time.Second, "how long to wait for the cluster; connecting gets a sixth of it")
}

// A session is one run of a command that works on a running cluster.
type session struct {
	*console
	cluster *admin.Client
	args    []string
	asJSON  bool
}

// A clientCommand is what one of the commands for a running cluster does.
type clientCommand struct {
	check func() error // finds wrong usage of the command's own flags; it may be nil
	run   func(context.Context, *session) error
	// streams says that the command may run for any time, and applies --timeout to each of its waits itself.
	streams bool
	// timeout is the default of --timeout, if that is not defaultTimeout.
	timeout time.Duration
}

// bind gives cmd the flags for a connection, and has it run on one. The command's own flags must have been defined.
// They say what to act on, so they come only from the command line: a stray YARDER_HOST must not change an ACL.
func (c clientCommand) bind(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().SortFlags = false
	cmd.Flags().VisitAll(func(own *pflag.Flag) { own.Annotations = map[string][]string{commandLineOnly: nil} })
	f := clientFlags{timeout: c.timeout}
	f.define(cmd.Flags())

	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return errors.New("a name cannot be empty")
		}
		if err := f.connection.Check(); err != nil || c.check == nil {
			return err
		}
		return c.check()
	}
	cmd.RunE = action(func(cmd *cobra.Command) error { return c.execute(cmd, &f) })
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return cmd
}

func (c clientCommand) execute(cmd *cobra.Command, f *clientFlags) error {
	// The first signal ends ctx and restores the default handling, so that a second one ends the process.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	out := newConsole(cmd.OutOrStdout(), cmd.ErrOrStderr())
	err := c.connectAndRun(ctx, f, &session{console: out, args: cmd.Flags().Args(), asJSON: f.asJSON})
	if flushErr := out.Flush(); err == nil {
		err = flushErr
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	}
	// Each failure gets a line. It may hold names that other clients chose, which remark makes safe for a terminal.
	for line := range strings.SplitSeq(err.Error(), "\n") {
		out.remark("%s", line)
	}
	return errReported
}

func (c clientCommand) connectAndRun(ctx context.Context, f *clientFlags, s *session) (err error) {
	s.cluster, err = admin.Connect(ctx, &f.connection, f.timeout)
	if err != nil {
		return err
	}
	defer s.cluster.Close()
	if c.streams {
		return c.run(ctx, s)
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	return c.run(ctx, s)
}

// parentCommand returns a command that only holds others. Unlike cobra's own, it fails if it is given a wrong one.
func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, GroupID: clientGroup, SuggestionsMinimumDistance: 2}
	cmd.FParseErrWhitelist.UnknownFlags = true // They are the flags of the command that was meant.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("'%s' has no command %q; did you mean %s?", cmd.CommandPath(), args[0], strings.Join(similar, " or "))
		}
		return fmt.Errorf("'%s' has no command %q", cmd.CommandPath(), args[0])
	}
	cmd.AddCommand(children...)
	return cmd
}

// oneName accepts exactly one argument. Its error does not repeat the others, one of which may be a password.
func oneName(noun string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("name one %s, and give all else by flags", noun)
		}
		return nil
	}
}

func someNames(noun string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return fmt.Errorf("name at least one %s", noun)
		}
		return nil
	}
}
