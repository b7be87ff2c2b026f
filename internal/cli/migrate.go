package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

func migrateCommand() *cobra.Command {
	cmd := parentCommand("migrate", "Move topics and groups from Kafka to Yarder, with the same offsets",
		migrateStartCommand(), migrateStatusCommand(), migrateFinishCommand(),
		migrateAbortCommand(), migrateHistoryCommand(), migrateForgetCommand())
	cmd.GroupID = brokerGroup
	cmd.Long = `Move topics and groups from Kafka to Yarder, with the same offsets.

Yarder's brokers do the copying, and write nothing to the source. A move goes like this:

  1. 'start --dry-run' lists what would not carry over, and 'start' begins to copy.
  2. 'status' shows the lag. Consumers can move to Yarder once it is small.
  3. Stop the producers, or point them at Yarder, where they retry.
  4. 'finish' opens the topics to producers. Until then, 'abort' undoes the move.
  5. 'forget' ends the watch for stray writes to the source, and erases its secrets.`
	return cmd
}

// A migrationCommand is what one of the commands under migrate does.
type migrationCommand struct {
	check   func() error
	run     func(context.Context, *session, *admin.Migrator) error
	timeout time.Duration
}

func (c migrationCommand) bind(cmd *cobra.Command) *cobra.Command {
	run := func(ctx context.Context, s *session) error {
		migrator, err := s.cluster.Migrator()
		if err != nil {
			return err
		}
		defer migrator.Close()
		return c.run(ctx, s, migrator)
	}
	// The migrator applies the timeout itself.
	clientCommand{check: c.check, run: run, streams: true, timeout: c.timeout}.bind(cmd)

	// The flag that start needs for Yarder's file works for the others too, so that a script can give all the same flags.
	if cmd.Flags().Lookup(yarderConfigFlag) == nil {
		cmd.Flags().Lookup(commandConfigFlag).Usage += "; --" + yarderConfigFlag + " is the same"
		cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
			if name == yarderConfigFlag {
				return commandConfigFlag
			}
			return pflag.NormalizedName(name)
		})
	}
	return cmd
}

// topicsFlag adds --topics, and returns its check. An empty fallback means that the flag must be given.
func topicsFlag(flags *pflag.FlagSet, into *migration.Selection, fallback string) (check func() error) {
	flags.StringVar(&into.Topics, "topics", fallback, "a `regex` that matches the whole of each topic's name, such as 'orders|payments' or '.*'")
	return func() error {
		if fallback == "" && !flags.Changed("topics") {
			return errors.New("name the topics with --topics, such as 'orders|payments' or '.*'")
		}
		_, err := into.Pattern()
		return err
	}
}

// warnOfSecretsInTheClear is called before a request that carries secrets.
func warnOfSecretsInTheClear(s *session, migrator *admin.Migrator) {
	if migrator.InTheClear() {
		s.remark("warning: the source's secrets go to Yarder over the network without TLS; a listener with TLS would protect them")
	}
}

// showDone reports a change that has no result to show. In JSON that is an empty object.
func (s *session) showDone(sentence string) error {
	if s.asJSON {
		return s.printJSON(struct{}{}, "")
	}
	s.printf("%s\n", sentence)
	return nil
}
