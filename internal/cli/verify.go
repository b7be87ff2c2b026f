package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/broker/offline"
	"github.com/yarder-project/yarder/internal/tools/verify"
)

const maxVerifyParallel = 256

func verifyCommand() *cobra.Command {
	var parallel int
	cmd := &cobra.Command{
		Use:   "verify [TOPIC...]",
		Short: "Read every segment of a tiered bucket, and name what is damaged",
		Long: `Read every segment of a tiered bucket, and name what is damaged.

It checks manifests, checksums, each batch's CRC and the indexes, and that no
offset is missing between a partition's first and last. It downloads every byte.
In a broker's prefix it reads packs, and the WAL files that are not known to be rolled.
The exit status is 1 if it finds a problem.`,
		Example: `  yarder verify --store s3://my-bucket/tiered
  yarder verify orders payments --kafka-config server.properties --json`,
	}
	bucketCommand{
		check: func() error {
			if parallel < 1 || parallel > maxVerifyParallel {
				return fmt.Errorf("--parallel must be from 1 to %d", maxVerifyParallel)
			}
			return nil
		},
		run: func(ctx context.Context, i *inspection) error { return runVerify(ctx, i, parallel) },
	}.bind(cmd)
	cmd.Flags().IntVar(&parallel, "parallel", 8, "how many segments or packs to read at once")
	return cmd
}

// A verification is what verify prints.
type verification struct {
	verify.Result
	WAL *offline.WAL `json:"wal,omitempty"` // set for a broker's prefix
}

func runVerify(ctx context.Context, i *inspection, parallel int) error {
	contents, err := i.contents(ctx, offline.AllPartitions)
	if err != nil {
		return err
	}
	defer contents.Close()
	if len(contents.Topics) == 0 && contents.WAL == nil && len(contents.Problems) == 0 {
		return i.noSegmentsError()
	}

	result, err := verify.Run(ctx, i.Archive, contents.Topics, contents, parallel)
	if err != nil {
		return err
	}
	v := verification{Result: result, WAL: contents.WAL}
	return i.report(v, len(v.Problems) == 0, func() { i.printVerification(v) })
}

func (i *inspection) printVerification(v verification) {
	i.printProblems(v.Problems)
	read := counted(v.Segments, "segment")
	if v.Packs > 0 {
		read = fmt.Sprintf("%s (%d runs or segments)", counted(v.Packs, "pack"), v.Segments)
	}
	i.printf("Read %s, %s and %s: %s.\n",
		read, counted(v.Records, "record"), bytesText(v.Bytes), counted(len(v.Problems), "problem"))
	i.printVerifiedWAL(v.WAL)
	if v.WithoutChecksums > 0 {
		i.printf("%d of them have no checksums but their batches' CRCs, so some damage to their indexes and manifests cannot be seen.\n",
			v.WithoutChecksums)
	}
}
