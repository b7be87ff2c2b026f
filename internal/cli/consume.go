package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/tools/admin"
	"github.com/yarder-project/yarder/internal/tools/records"
)

type consumeFlags struct {
	records.Consumption
	from      positionFlags
	isolation string
	verbose   bool

	registryURL string
	decoder     *records.Decoder // nil without registryURL
}

func consumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume TOPIC...",
		Short: "Print topics' records",
		Long: `Print topics' records, up to the ends that they have now, or with --follow until Ctrl-C.

Each value gets a line. A pipe or a file gets its bytes as they are. On a terminal, and
always with --verbose, a backslash and whatever cannot be printed are escaped as in Go,
and null is \N. With --json each line is an object, whose keys, values and headers'
values are base64.

With --schema-registry-url, keys and values that name an Avro, Protobuf or JSON schema
are printed as JSON. One that cannot be decoded is printed as above, with a warning that
gives the reason. With --json they are added as decodedKey and decodedValue.

With --group it goes on from the group's offsets, and commits what it has printed.
--offset and --since then apply only to partitions in which the group has no offset.`,
		Example: `  yarder consume orders
  yarder consume orders --offset -10 --follow --verbose
  yarder consume orders --partition 3 --since 2h --count 100 --json | jq -r '.value | @base64d'
  yarder consume orders --group billing
  yarder consume orders --schema-registry-url http://127.0.0.1:8081`,
		Args:    someNames("topic"),
		GroupID: clientGroup,
	}
	var f consumeFlags
	flags := cmd.Flags()
	flags.VarP(&f.from.offset, "offset", "o", "where to begin: "+offsetForms+"; end implies --follow (default start)")
	flags.Var(&f.from.time, "since", "begin at the first record of this time or later: "+timeForms)
	flags.Int32SliceVarP(&f.Partitions, "partition", "p", nil, "only the partitions with these `numbers`")
	flags.StringVarP(&f.Group, "group", "g", "", "the `name` of a group to join")
	flags.Int64VarP(&f.Count, "count", "n", -1, "the most records; -1 for no limit")
	flags.BoolVarP(&f.Follow, "follow", "f", false, "wait for new records")
	choiceVar(flags, &f.isolation, "isolation-level",
		"whether to leave out transactions that were aborted or are still open", "read_uncommitted", "read_committed")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "print the topic, partition, offset, time, key, value and headers, apart by tabs")

	run := func(ctx context.Context, s *session) error {
		f.Topics = s.args
		if f.Group != "" {
			// A pipe that is closed, as by head, must not end the process before it has left the group.
			signal.Ignore(syscall.SIGPIPE)
		}
		out := &recordPrinter{session: s, warnings: s.log(), verbose: f.verbose, onTerminal: isTerminal(cmd.OutOrStdout())}
		if f.decoder != nil {
			return records.Consume(ctx, s.cluster, f.Consumption, newDecodingPrinter(ctx, out, f.decoder))
		}
		return records.Consume(ctx, s.cluster, f.Consumption, out)
	}
	clientCommand{check: func() error { return f.check(flags) }, run: run, streams: true}.bind(cmd)
	// This is defined after bind, so that a variable or a file can set it, and keep its password off the command line.
	flags.StringVar(&f.registryURL, "schema-registry-url", "",
		"decode keys and values by the schemas in the registry at this `URL`, which may hold USER:PASSWORD@")
	return cmd
}

// check refuses flags that do not go together, and fills in the Consumption from the rest.
func (f *consumeFlags) check(flags *pflag.FlagSet) error {
	f.From = f.from.position()
	f.Committed = f.isolation == "read_committed"
	if f.From.Place == admin.AtEnd {
		f.Follow = true
	}
	switch {
	case f.from.given() > 1:
		return errors.New("give --offset or --since, and not both")
	case f.Count < -1:
		return errors.New("--count must be -1 or more")
	case flags.Changed("group") && f.Group == "":
		return errors.New("--group cannot be empty")
	case f.Group != "" && len(f.Partitions) > 0:
		return errors.New("a group assigns the partitions, so --group takes no --partition")
	case f.registryURL == "":
		return nil
	}
	registry, err := schema.NewRemote(f.registryURL)
	if err != nil {
		return fmt.Errorf("--schema-registry-url: %w", err)
	}
	f.decoder = records.NewDecoder(registry)
	return nil
}

// A recordPrinter is a consumer's output.
type recordPrinter struct {
	*session
	warnings            *slog.Logger
	verbose, onTerminal bool
}

func (p *recordPrinter) Warn(message string) { p.warnings.Warn(message) }

func (p *recordPrinter) Print(r *kgo.Record) error {
	line := p.AvailableBuffer()
	switch {
	case p.asJSON:
		return p.printJSON(records.AsJSON(r), "")
	case p.verbose:
		line = appendWholeRecord(line, r)
	case p.onTerminal:
		line = appendEscaped(line, r.Value)
	default:
		line = append(line, r.Value...)
	}
	_, err := p.Write(append(line, '\n'))
	return err
}

func appendWholeRecord(line []byte, r *kgo.Record) []byte {
	line = fmt.Appendf(line, "%s\t%d\t%d\t%s\t", r.Topic, r.Partition, r.Offset, r.Timestamp.UTC().Format(recordTimeLayout))
	line = appendEscaped(line, r.Key)
	line = append(line, '\t')
	line = appendEscaped(line, r.Value)
	for _, header := range r.Headers {
		line = append(line, '\t')
		line = appendEscaped(line, []byte(header.Key))
		line = append(line, '=')
		line = appendEscaped(line, header.Value)
	}
	return line
}
