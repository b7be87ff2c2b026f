package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/storage/archive"
)

func rewrapCommand() *cobra.Command {
	var opts archive.RewrapOptions
	cmd := inspecting(&cobra.Command{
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
	}, nil, func(ctx context.Context, i *inspection) error {
		if i.Keys.Active == "" {
			return errors.New("there is no active key pair; use a --kafka-config with encryption.enabled=true, or --key-pair")
		} else if i.Keys.Pairs[i.Keys.Active] == nil {
			return fmt.Errorf("the active key pair %q cannot be read", i.Keys.Active)
		}
		brokersKey := i.source.brokersKeys.Pairs[i.Keys.Active]
		if brokersKey != nil && !brokersKey.Equal(i.Keys.Pairs[i.Keys.Active]) {
			return fmt.Errorf("nothing was changed: --key-pair %s differs from the key of that id in --kafka-config", i.Keys.Active)
		}
		opts.BrokersKey = brokersKey != nil
		opts.SomeTopics = len(i.args) > 0
		segments, err := i.Select(ctx, i.args...)
		if err != nil {
			return err
		}
		// Those in a folder below the prefix may be another cluster's, which lacks the new pair.
		if at := slices.IndexFunc(segments, func(s *archive.Segment) bool { return s.Prefix != i.Prefix }); at >= 0 {
			prefix := segments[at].Prefix
			if segments = slices.DeleteFunc(segments, func(s *archive.Segment) bool { return s.Prefix != i.Prefix }); len(segments) == 0 {
				return fmt.Errorf("the segments are under %s; name that as the store's prefix", prefix)
			}
			i.remark("segments under longer prefixes, such as %s, are left alone", prefix)
		} else if len(segments) == 0 {
			return fmt.Errorf("there is no segment under %q in %s", i.Prefix, i.Bucket.Name())
		}
		r, err := i.Rewrap(ctx, segments, opts)
		if errors.Is(err, archive.ErrWrongKey) {
			return err
		}
		if err != nil {
			return fmt.Errorf("stopped after %s; run it again to go on: %w", counted(r.Rewrapped, "segment"), err)
		}
		if !r.KeyChecked && r.Rewrapped > 0 {
			i.remark("no segment is under %s yet from a broker, so its key could not be checked; "+
				"keep its file until 'yarder verify --kafka-config' passes", r.KeyPair)
		}
		return i.report(r, len(r.Problems) == 0, func() {
			i.printProblems(r.Problems)
			i.table("SEGMENTS,STATE", [][]any{
				{r.Rewrapped, map[bool]string{true: "would be put under ", false: "put under "}[opts.DryRun] + r.KeyPair}, {r.Current, "under it already"},
				{r.Unencrypted, "not encrypted"}, {r.Deleted, "deleted by Kafka meanwhile"}, {len(r.Problems), "failed"},
			})
		})
	})
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "only count, and try each old key")
	spanFlag(cmd.Flags(), &opts.Pause, "pause", 30*time.Second, 0, "where the store ignores If-Match: how long to wait before looking for segments that Kafka deleted meanwhile")
	return cmd
}
