package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/broker"
)

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a Kafka broker that keeps its logs in a bucket",
		Long: `Run a Kafka broker that keeps its logs in a bucket.

A record is acknowledged once it is synced to the write-ahead log (WAL) and its
offset to the catalog. SIGTERM or Ctrl-C drains the broker; a second one ends it
at once, which loses nothing. Every flag can also be set as YARDER_FLAG_NAME.

Brokers that are given the same --catalog and --store are a cluster.

With --attach it serves a bucket that Kafka tiers to, read-only and at the original
offsets. Then --data holds only consumer groups' offsets. With --at as well, it
serves a broker's prefix as that was at an earlier time, and disturbs no cluster.`,
		Example: `  yarder serve
  yarder serve --data /var/lib/yarder --store s3://my-bucket/kafka?region=eu-west-1
  yarder serve --wal bucket --catalog postgres://yarder@db/yarder --store s3://my-bucket/kafka --rack eu-west-1a
  yarder serve --listen :9093 --advertise broker.internal:9093 --tls-cert cert.pem --tls-key key.pem \
               --sasl SCRAM-SHA-512 --sasl-users users.properties --super-user User:admin
  yarder serve --attach --kafka-config server.properties
  yarder serve --attach --at 5m --store s3://my-bucket/kafka --data /tmp/past --listen 127.0.0.1:9192`,
		GroupID: brokerGroup,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return f.check(cmd.Flags()) },
	}
	f.define(cmd)
	newLog := logFlags(cmd.Flags())
	cmd.RunE = action(func(cmd *cobra.Command) error {
		// A closed log or a full disk quota is an error to report, and must not end the process.
		signal.Ignore(syscall.SIGPIPE, syscall.SIGXFSZ)

		// The first signal begins the drain and brings the default handling back, so a second one ends the process.
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop)

		log := newLog(cmd.ErrOrStderr())
		if err := f.loadFiles(log); err != nil {
			return err
		}
		return broker.Serve(ctx, f.Config, log)
	})
	return cmd
}

// loadFiles completes the Config from the files that the flags name.
func (f *serveFlags) loadFiles(log *slog.Logger) (err error) {
	err = f.security.load(&f.Config, log)
	if err != nil {
		return err
	}
	f.Console, err = f.http.load(log)
	if err != nil {
		return err
	}
	if !f.attach {
		return nil
	}

	f.Store, f.attachment.Keys, err = f.source.resolve(log)
	if err != nil {
		return err
	}
	f.Attach = &f.attachment
	f.Broker.AutoCreateTopics = false
	return nil
}
