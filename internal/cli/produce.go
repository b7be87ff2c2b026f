package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/records"
)

type produceFlags struct {
	records.Production
	key, input, compression string
	headers                 []string
}

func produceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input to a topic",
		Long: `Write each line of standard input to a topic, which must exist.

A line ends in LF or CRLF, and its other bytes are sent as they are. For values with
line breaks use --input json, which reads what 'yarder consume --json' and
'yarder cat --json' print. A key chooses its partition as it does in Java's producer.

It stops reading at the first line that fails, and says how many were written.`,
		Example: `  echo hello | yarder produce orders
  yarder produce prices --key-separator : --header source=import < prices.txt
  yarder consume orders --json | yarder produce orders-copy --input json`,
		Args:    oneName("topic"),
		GroupID: clientGroup,
	}
	var f produceFlags
	flags := cmd.Flags()
	flags.StringVarP(&f.key, "key", "k", "", "the `key` of every record")
	flags.StringVar(&f.KeySeparator, "key-separator", "", "the `text` that ends the key at the start of each line; \\t is a tab")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a header for every record, as `NAME=VALUE`; may be repeated")
	flags.Int32VarP(&f.Partition, "partition", "p", -1, "the partition of every record; -1 to choose by the key")
	flags.BoolVar(&f.Tombstones, "tombstones", false, "send an empty value as null, which deletes its key from a compacted topic")
	choiceVar(flags, &f.input, "input", "what each line is", "text", "json")
	choiceVar(flags, &f.compression, "compression", "how batches are compressed", "snappy", "none", "gzip", "lz4", "zstd")

	run := func(ctx context.Context, s *session) error {
		f.Topic = s.args[0]
		produced, err := records.Produce(ctx, s.cluster, f.Production, cmd.InOrStdin())
		switch {
		case produced == nil:
		case s.asJSON:
			return errors.Join(err, s.printJSON(produced, ""))
		case produced.Failed > 0:
			s.printf("Produced %s to %s; %d failed.\n", counted(produced.Records, "record"), produced.Topic, produced.Failed)
		default:
			s.printf("Produced %s to %s.\n", counted(produced.Records, "record"), produced.Topic)
		}
		return err
	}
	return clientCommand{check: func() error { return f.check(flags) }, run: run, streams: true}.bind(cmd)
}

// check refuses flags that do not go together, and fills in the Production from the rest.
func (f *produceFlags) check(flags *pflag.FlagSet) error {
	f.JSON = f.input == "json"
	f.Codec = records.Codecs[f.compression]
	f.KeySeparator = strings.ReplaceAll(f.KeySeparator, `\t`, "\t")
	if flags.Changed("key") {
		f.Key = []byte(f.key)
	}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok || name == "" {
			return errors.New("--header takes NAME=VALUE")
		}
		f.Headers = append(f.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}

	switch {
	case f.Partition < -1:
		return errors.New("--partition must be -1 or more")
	case flags.Changed("key-separator") && f.KeySeparator == "":
		return errors.New("--key-separator cannot be empty")
	case f.Key != nil && f.KeySeparator != "":
		return errors.New("give --key or --key-separator, and not both")
	case f.JSON && (f.Key != nil || f.KeySeparator != "" || f.Tombstones):
		return errors.New("--input json has its own keys and nulls, and takes no --key, --key-separator or --tombstones")
	}
	return nil
}
