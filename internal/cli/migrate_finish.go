package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

// waitingInterval is the time between two remarks on what a cut-over waits for.
const waitingInterval = 5 * time.Second

func migrateFinishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish --topics REGEX",
		Short: "Cut topics over, so that Yarder takes their writes",
		Long: `Cut topics over, so that Yarder takes their writes.

Stop their producers first, or point them at Yarder, where they retry. Each topic is opened
once the source has had no write to it for 2 s, no transaction is open there, and all has
been copied. Topics that are not ready by --timeout go on being followed; the command names
each with its reason, and the exit status is 1. It is safe to run it again.

A cut-over cannot be undone: what is written to Yarder afterwards is not in the source.

--force opens the topics as they are, without asking the source. What has not been copied
is left behind, and open transactions are aborted. It is for a source that is lost, or a
topic that has stopped.`,
		Example: `  yarder migrate finish --brokers yarder:9092 --topics 'orders|payments'
  yarder migrate finish --brokers yarder:9092 --topics '.*' --timeout 10m`,
		Args: cobra.NoArgs,
	}
	var finish migration.Finish
	check := topicsFlag(cmd.Flags(), &finish.Selection, "")
	cmd.Flags().BoolVar(&finish.Force, "force", false, "do not ask the source, and leave behind what has not been copied")

	run := func(ctx context.Context, s *session, migrator *admin.Migrator) error {
		progress := finishProgress{session: s, lastRemark: time.Now()}
		finished, err := migrator.Finish(ctx, finish, progress.show)
		if ctx.Err() != nil {
			s.remark("more topics may have been cut over; see 'yarder migrate status'")
		}
		if !s.asJSON || err != nil && len(finished.Topics)+len(finished.Waiting) == 0 {
			return err
		}
		return cmp.Or(err, s.printJSON(finished, "  "))
	}
	return migrationCommand{check: check, run: run, timeout: time.Minute}.bind(cmd)
}

// finishProgress names each topic as soon as it takes writes, and now and then says what the others wait for.
type finishProgress struct {
	*session
	lastRemark time.Time
}

func (p *finishProgress) show(attempt migration.Finished) {
	if !p.asJSON {
		for _, name := range attempt.Topics {
			p.printf("Topic %s is cut over, and takes writes.\n", name)
		}
		_ = p.Flush() // The console keeps its error for the last Flush.
	}

	if len(attempt.Waiting) > 0 && time.Since(p.lastRemark) >= waitingInterval {
		p.lastRemark = time.Now()
		first := attempt.Waiting[0]
		p.remark("waiting for %s; %s: %s", counted(len(attempt.Waiting), "topic"), first.Topic, first.Reason)
	}
}
