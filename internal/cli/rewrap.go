package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/tools/rewrap"
)

func rewrapCommand() *cobra.Command {
	var opts rewrap.Options
	cmd := &cobra.Command{
		Use:   "rewrap [TOPIC...]",
		Short: "Put segments' data keys under the active key pair",
		Long: `Put segments' data keys under the active key pair, so that an old one can be retired.

The active pair is encryption.key.pair.id in --kafka-config, or else the first
--key-pair. Every broker must have it before you begin. Only manifests are
rewritten. It can be interrupted and run again; the old pairs can go once a run
exits with 0 and has rewrapped nothing.

It first tries the active key on the segments that are under its id already,
and changes nothing unless it opens them all.`,
		Example: `  yarder rewrap --kafka-config server.properties --dry-run
  yarder rewrap --store s3://my-bucket/tiered --key-pair new=new.pem --key-pair old=old.pem`,
	}
	bucketCommand{run: func(ctx context.Context, i *inspection) error { return runRewrap(ctx, i, opts) }}.bind(cmd)
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "only count, and try each old key")
	spanFlag(cmd.Flags(), &opts.Pause, "pause", 30*time.Second, 0,
		"where the store ignores If-Match: how long to wait before looking for segments that Kafka deleted meanwhile")
	return cmd
}

func runRewrap(ctx context.Context, i *inspection, opts rewrap.Options) error {
	if i.Keys.Active == "" {
		return errors.New("there is no active key pair; use a --kafka-config with encryption.enabled=true, or --key-pair")
	}
	activeKey := i.Keys.Pairs[i.Keys.Active]
	if activeKey == nil {
		return fmt.Errorf("the active key pair %q cannot be read", i.Keys.Active)
	}
	brokersKey := i.source.brokersKeys.Pairs[i.Keys.Active]
	if brokersKey != nil && !brokersKey.Equal(activeKey) {
		return fmt.Errorf("nothing was changed: --key-pair %s differs from the key of that id in --kafka-config", i.Keys.Active)
	}
	opts.BrokersKey = brokersKey != nil
	opts.SomeTopics = len(i.args) > 0

	segments, err := i.segmentsToRewrap(ctx)
	if err != nil {
		return err
	}
	result, err := rewrap.Run(ctx, i.Archive, segments, opts)
	if errors.Is(err, rewrap.ErrWrongKey) {
		return err
	}
	if err != nil {
		return fmt.Errorf("stopped after %s; run it again to go on: %w", counted(result.Rewrapped, "segment"), err)
	}

	if !result.KeyChecked && result.Rewrapped > 0 {
		i.remark("no segment is under %s yet from a broker, so its key could not be checked; "+
			"keep its file until 'yarder verify --kafka-config' passes", result.KeyPair)
	}
	return i.report(result, len(result.Problems) == 0, func() { i.printRewrapped(result, opts.DryRun) })
}

// segmentsToRewrap leaves out the segments in folders below the prefix. They may be another cluster's, which lacks the new pair.
func (i *inspection) segmentsToRewrap(ctx context.Context) ([]*archive.Segment, error) {
	segments, err := i.Select(ctx, i.args...)
	if err != nil {
		return nil, err
	}
	if len(segments) == 0 {
		return nil, i.noSegmentsError()
	}
	isNested := func(s *archive.Segment) bool { return s.Prefix != i.Prefix }
	firstNested := slices.IndexFunc(segments, isNested)
	if firstNested < 0 {
		return segments, nil
	}

	nestedPrefix := segments[firstNested].Prefix
	segments = slices.DeleteFunc(segments, isNested)
	if len(segments) == 0 {
		return nil, fmt.Errorf("the segments are under %s; name that as the store's prefix", nestedPrefix)
	}
	i.remark("segments under longer prefixes, such as %s, are left alone", nestedPrefix)
	return segments, nil
}

func (i *inspection) printRewrapped(result rewrap.Result, dryRun bool) {
	rewrapped := "put under " + result.KeyPair
	if dryRun {
		rewrapped = "would be " + rewrapped
	}
	i.printProblems(result.Problems)
	i.table("SEGMENTS,STATE", [][]any{
		{result.Rewrapped, rewrapped},
		{result.Current, "under it already"},
		{result.Unencrypted, "not encrypted"},
		{result.Deleted, "deleted by Kafka meanwhile"},
		{len(result.Problems), "failed"},
	})
}
