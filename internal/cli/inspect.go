package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const tieredStoreUsage = "the `URL` of the bucket, with the plugin's key.prefix: " +
	"s3://bucket/prefix[?endpoint=URL&region=R&path-style=true], gs://…, azblob://… or a directory"

// completionTimeout is how long shell completion may take to list the topics.
const completionTimeout = 3 * time.Second

var discard = slog.New(slog.DiscardHandler)

// An inspection is one run of a command that works on a tiered bucket.
type inspection struct {
	*archive.Archive
	*console
	source *source
	args   []string
	asJSON bool
}

// A bucketCommand is what one of the commands for a tiered bucket does.
type bucketCommand struct {
	check func() error // finds wrong usage of the command's own flags; it may be nil
	run   func(context.Context, *inspection) error
}

// bind gives cmd the flags that name a bucket, and has it run on that bucket.
func (b bucketCommand) bind(cmd *cobra.Command) {
	var from source
	var asJSON bool
	cmd.GroupID = bucketGroup
	cmd.Flags().SortFlags = false
	from.define(cmd, tieredStoreUsage)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		if err := from.check(); err != nil {
			return err
		}
		if b.check == nil {
			return nil
		}
		return b.check()
	}
	cmd.RunE = action(func(cmd *cobra.Command) error { return b.execute(cmd, &from, asJSON) })
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		takesAnotherTopic := cmd.ValidateArgs(append(args, "topic")) == nil
		if !takesAnotherTopic || fillFlags(cmd) != nil || from.check() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return topicNames(cmd.Context(), &from), cobra.ShellCompDirectiveNoFileComp
	}
}

func (b bucketCommand) execute(cmd *cobra.Command, from *source, asJSON bool) error {
	// The first signal ends ctx and restores the default handling, so that a second one ends the process.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	out := newConsole(cmd.OutOrStdout(), cmd.ErrOrStderr())
	a, err := openArchive(ctx, from, out.log())
	if err != nil {
		return err
	}
	defer a.Bucket.Close()
	defer a.Close()
	stopProgress := out.showProgress(&a.Progress)
	defer stopProgress()

	err = b.run(ctx, &inspection{Archive: a, console: out, source: from, args: cmd.Flags().Args(), asJSON: asJSON})
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return errors.Join(err, out.Flush())
}

func openArchive(ctx context.Context, from *source, log *slog.Logger) (*archive.Archive, error) {
	where, keys, err := from.resolve(log)
	if err != nil {
		return nil, err
	}
	bucket, err := where.Whole(ctx)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	return archive.Open(bucket, where.Prefix, segment.ReaderOptions{Keys: keys}, log), nil
}

// topicNames is for shell completion, which gets nothing if that would take long.
func topicNames(ctx context.Context, from *source) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	a, err := openArchive(ctx, from, discard)
	if err != nil {
		return nil
	}
	defer a.Close()
	selection, _ := a.SelectWithPacks(ctx)
	for _, t := range archive.Topics(selection.Segments) {
		names = append(names, t.Name)
	}
	return names
}

// report prints a result as JSON, or else for people. Unless the result is sound, the command then fails with no further message.
func (i *inspection) report(result any, sound bool, forPeople func()) (err error) {
	if i.asJSON {
		encoder := json.NewEncoder(i)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(result)
	} else {
		forPeople()
	}
	if err == nil && !sound {
		return errReported
	}
	return err
}

func (i *inspection) printProblems(problems []archive.Problem) {
	for _, p := range problems {
		if p.Object == "" {
			i.printf("%s in %s: %s\n", p.Kind, p.Partition, p.Cause)
		} else {
			i.printf("%s: %s\n    %s\n", p.Kind, p.Object, p.Cause)
		}
	}
}

func (i *inspection) noSegmentsError() error {
	return fmt.Errorf("there is no segment under %q in %s", i.Prefix, i.Bucket.Name())
}
