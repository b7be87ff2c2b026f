package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/storage/archive"
)

func verifyCommand() *cobra.Command {
	var parallel int
	cmd := inspecting(&cobra.Command{
		Use:   "verify [TOPIC...]",
		Short: "Read every segment of a tiered bucket, and name what is damaged",
		Long: `Read every segment of a tiered bucket, and name what is damaged.

It checks manifests, checksums, each batch's CRC and the indexes, and that no
offset is missing between a partition's first and last. It downloads every byte.
In a broker's prefix it also reads the WAL files that are not known to be rolled.
The exit status is 1 if it finds a problem.`,
		Example: `  yarder verify --store s3://my-bucket/tiered
  yarder verify orders payments --kafka-config server.properties --json`,
	}, func() error {
		if parallel < 1 || parallel > 256 {
			return errors.New("--parallel must be from 1 to 256")
		}
		return nil
	}, func(ctx context.Context, i *inspection) error {
		contents, err := i.contents(ctx, archive.AllPartitions)
		if err != nil {
			return err
		}
		defer contents.Close()
		if len(contents.Topics) == 0 && contents.WAL == nil {
			return fmt.Errorf("there is no segment under %q in %s", i.Prefix, i.Bucket.Name())
		}
		v, err := i.VerifyContents(ctx, contents, parallel)
		if err != nil {
			return err
		}
		return i.report(v, len(v.Problems) == 0, func() {
			i.printProblems(v.Problems)
			i.printf("Read %s, %s and %s: %s.\n", counted(v.Segments, "segment"), counted(v.Records, "record"), bytesText(v.Bytes), counted(len(v.Problems), "problem"))
			i.printVerifiedWAL(v.WAL)
			if v.WithoutChecksums > 0 {
				i.printf("%d of them have no checksums but their batches' CRCs, so some damage to their indexes and manifests cannot be seen.\n", v.WithoutChecksums)
			}
		})
	})
	cmd.Flags().IntVar(&parallel, "parallel", 8, "how many segments to read at once")
	return cmd
}
