package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/properties"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

const maxRateLimit = 1 << 40

func migrateStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start --source ADDRESSES --topics REGEX",
		Short: "Begin to copy topics and groups' offsets from another cluster",
		Long: `Begin to copy topics and groups' offsets from another cluster.

It prints what will be copied and what will not carry over, records the migration, and
returns. Yarder's brokers then follow the source, so it is they that must reach --source.
Topics that match and are made later are followed too. If a finding blocks the migration,
nothing is started and the exit status is 1.

Here --command-config is the file for the SOURCE. Yarder is reached by the --tls and --sasl
flags, or by --yarder-command-config. The command reads the files itself, and sends their
secrets to Yarder, which keeps them in its catalog until 'yarder migrate forget'.

With --kafka-config, what Kafka has tiered is read where it lies, and only the rest is
fetched. With that flag and no --source, no Kafka is left: the bucket's topics are adopted.

Run it again to add topics, or to change a password or the rate limit. The pattern is added
to the earlier ones. All other flags replace the earlier ones, so give them all again.`,
		Example: `  yarder migrate start --brokers yarder:9092 --source kafka:9092 --topics '.*' --dry-run
  yarder migrate start --brokers yarder:9092 --source kafka:9093 --topics 'orders|payments' \
      --command-config kafka-client.properties --rate-limit 50MiB --acls
  yarder migrate start --brokers yarder:9092 --source kafka:9092 --topics '.*' --kafka-config server.properties`,
		Args: cobra.NoArgs,
	}
	var f startFlags
	f.define(cmd.Flags())

	check := func() error {
		if err := f.check(); err != nil {
			return err
		}
		if err := f.readFiles(); err != nil {
			return failure{err}
		}
		return nil
	}
	run := func(ctx context.Context, s *session, migrator *admin.Migrator) error {
		return startMigration(ctx, s, migrator, f.start)
	}
	return migrationCommand{check: check, run: run, timeout: time.Minute}.bind(cmd)
}

// startFlags are those of migrate start. check and readFiles complete start.
type startFlags struct {
	start        migration.Start
	source       []string
	clientConfig string
	kafkaConfig  string
	checkTopics  func() error
	loadRegistry func() (*migration.Registry, error)
}

func (f *startFlags) define(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.source, "source", nil, "the `addresses` of some of the brokers to copy from")
	f.checkTopics = topicsFlag(flags, &f.start.Selection, "")
	flags.StringVar(&f.clientConfig, commandConfigFlag, "", "a Kafka client's properties `file`, for TLS and SASL to the source")
	sizeFlag(flags, &f.start.BytesPerSecond, "rate-limit", 0, 0, maxRateLimit,
		"the most that all brokers together fetch in a second, such as 50MiB; 0 is no limit")
	flags.BoolVar(&f.start.ACLs, "acls", false, "copy the source's ACLs too")
	f.loadRegistry = registryFlags(flags)
	flags.StringVar(&f.kafkaConfig, "kafka-config", "", "a source broker's server.properties `file`, so that its tiered segments are adopted")
	flags.BoolVar(&f.start.CopyHistory, "copy-history", false, "copy the adopted segments into Yarder's own bucket, in the background")
	flags.BoolVar(&f.start.DryRun, "dry-run", false, "only show what would be copied, and what would not carry over")
}

func (f *startFlags) check() error {
	switch {
	case len(f.source) == 0 && f.kafkaConfig == "":
		return errors.New("name the cluster to copy from with --source host:port")
	case len(f.source) == 0 && (f.clientConfig != "" || f.start.ACLs || f.start.BytesPerSecond > 0):
		return errors.New("--command-config, --acls and --rate-limit go with --source; Yarder's own file is --yarder-command-config")
	case f.start.CopyHistory && f.kafkaConfig == "":
		return errors.New("--copy-history goes with --kafka-config")
	}
	if err := admin.CheckAddresses("--source", f.source); err != nil {
		return err
	}
	return f.checkTopics()
}

func (f *startFlags) readFiles() (err error) {
	if len(f.source) > 0 {
		f.start.Source = &migration.Source{Brokers: f.source}
	}
	if f.clientConfig != "" {
		f.start.Source.Properties, err = loadPortable(f.clientConfig)
		if err != nil {
			return fmt.Errorf("--command-config: %w", err)
		}
	}
	if f.kafkaConfig != "" {
		f.start.Tiered, err = loadTiered(f.kafkaConfig)
		if err != nil {
			return err
		}
	}
	f.start.Registry, err = f.loadRegistry()
	return err
}

func loadPortable(path string) (map[string]string, error) {
	file, err := properties.Load(path)
	if err != nil {
		return nil, err
	}
	return file.Portable()
}

func startMigration(ctx context.Context, s *session, migrator *admin.Migrator, start migration.Start) error {
	var settings map[string]string
	if start.Source != nil {
		settings = start.Source.Properties
	}
	if properties.HoldsSecret(settings) || start.Tiered != nil || start.Registry != nil {
		warnOfSecretsInTheClear(s, migrator)
	}
	if properties.HoldsToken(settings) {
		s.remark("warning: Yarder cannot renew the source's OAuth token; before it expires, run this command again with a new one")
	}

	plan, err := migrator.Start(ctx, start)
	blocked := slices.ContainsFunc(plan.Findings, func(f migration.Finding) bool { return f.Blocks })
	if err != nil && !blocked {
		return err
	}
	if err := s.showPlan(plan); err != nil {
		return err
	}

	if blocked {
		return blockedError(plan.Findings)
	}
	if len(plan.Topics) == 0 {
		s.remark("warning: --topics matches no topic so far; it must match the whole of a name, and the source's user must be able to describe it")
	}
	if !start.DryRun && !s.asJSON {
		s.printf("\nStarted. 'yarder migrate status' shows how far it has come.\n")
	}
	return s.noteDryRun(start.DryRun, nil)
}

func (s *session) showPlan(plan migration.Plan) error {
	if s.asJSON {
		// An empty list is [] and not null, which a script would trip over.
		plan.Topics = append([]migration.PlannedTopic{}, plan.Topics...)
		plan.Findings = append([]migration.Finding{}, plan.Findings...)
		return s.printJSON(plan, "  ")
	}

	s.printf("Source %s has %s to copy.\n", plan.Source, counted(len(plan.Topics), "topic"))
	if len(plan.Topics) > 0 {
		s.printf("\n")
		printTable(s, plan.Topics, "TOPIC,PARTITIONS,OFFSETS", func(t migration.PlannedTopic) []any {
			return []any{t.Name, t.Partitions, t.Offsets}
		})
	}

	differences := slices.DeleteFunc(slices.Clone(plan.Findings), func(f migration.Finding) bool { return f.Blocks })
	if len(differences) > 0 {
		s.printf("\nWhat does not carry over:\n")
	}
	for _, finding := range differences {
		s.printf("  %s: %s\n", finding.Subject, finding.Text)
	}
	return nil
}

func blockedError(findings []migration.Finding) error {
	var lines []error
	for _, finding := range findings {
		if finding.Blocks {
			lines = append(lines, fmt.Errorf("%s: %s", finding.Subject, finding.Text))
		}
	}
	return fmt.Errorf("nothing was started, and nothing can be until this is mended:\n%w", errors.Join(lines...))
}
