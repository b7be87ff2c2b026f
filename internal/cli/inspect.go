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

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const tieredStoreUsage = "the `URL` of the bucket, with the plugin's key.prefix: s3://bucket/prefix[?endpoint=URL&region=R&path-style=true], gs://…, azblob://… or a directory"

var discard = slog.New(slog.DiscardHandler)

// An inspection is one run of a command that works on a tiered bucket.
type inspection struct {
	*archive.Archive
	*console
	source *source
	args   []string
	asJSON bool
}

// inspecting gives a command the flags of its kind, and has it run work on the bucket that they name. check may be nil.
func inspecting(cmd *cobra.Command, check func() error, work func(context.Context, *inspection) error) *cobra.Command {
	var from source
	var asJSON bool
	cmd.GroupID, cmd.Flags().SortFlags = bucketGroup, false
	from.define(cmd, tieredStoreUsage)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if err := from.check(); err != nil || check == nil {
			return err
		}
		return check()
	}
	cmd.RunE = action(func(cmd *cobra.Command) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second one ends the process
		out := newConsole(cmd.OutOrStdout(), cmd.ErrOrStderr())
		a, err := openArchive(ctx, &from, out.log())
		if err != nil {
			return err
		}
		defer a.Bucket.Close()
		defer a.Close()
		defer out.show(&a.Progress)()
		if err = work(ctx, &inspection{a, out, &from, cmd.Flags().Args(), asJSON}); err != nil && ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		return errors.Join(err, out.Flush())
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if cmd.ValidateArgs(append(args, "topic")) != nil || fromEnvironment(cmd, nil) != nil || from.check() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return topicNames(cmd.Context(), &from), cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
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
	ctx, cancel := context.WithTimeout(ctx, completionTime)
	defer cancel()
	a, err := openArchive(ctx, from, discard)
	if err != nil {
		return nil
	}
	defer a.Close()
	segments, _ := a.List(ctx, "")
	for _, t := range archive.Topics(segments) {
		names = append(names, t.Name)
	}
	return names
}

// report prints a result as JSON, or else for people, and fails quietly unless it is sound.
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
