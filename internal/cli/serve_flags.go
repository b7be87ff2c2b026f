package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
	tib = 1 << 40
	pib = 1 << 50

	maxWALLinger = 5 * time.Second

	// These are shared by serve, restore and move-catalog.
	defaultData  = "yarder-data"
	catalogUsage = "the `URL` of a PostgreSQL database, postgres://user@host/name"
	storeUsage   = "the bucket: s3://bucket/prefix[?endpoint=URL&region=R&path-style=true], gs://…, azblob://… " +
		"or a directory (default: bucket/ in --data)"
)

// serveFlags are the flags of serve. Most are parsed straight into Config; check and loadFiles put in the others.
type serveFlags struct {
	broker.Config
	source         source
	attach         bool
	at             instant
	attachment     broker.Attachment
	catalog        string
	passwordFile   string
	http           httpFlags
	security       securityFlags
	iceberg        icebergFlags
	wal            *string
	retentionMs    int64
	retentionBytes int64
	metrics        metricsFlags

	remoteRegistry remoteRegistryFlags
}

// define adds the flags in the order in which the help shows them.
func (f *serveFlags) define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	f.defineDeployment(cmd)
	f.defineTopicsAndGroups(flags)
	f.defineSchemas(flags)
	f.iceberg.define(flags)
	f.defineStorage(flags)
	f.defineLimits(flags)
	f.metrics.define(flags)
}

func (f *serveFlags) defineDeployment(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.security.listenerFlags.defineAddresses(flags)
	flags.StringVar(&f.HTTP, "http", "127.0.0.1:9480",
		"the `address` for the console, /metrics, /healthz, /readyz and /status; \"\" for none")
	f.http.define(flags)
	flags.StringVar(&f.Data, "data", defaultData, "the `directory` for the catalog and the WAL")
	f.wal = choiceFlag(flags, "wal", "where a record is when it is acknowledged", "disk", "bucket", "catalog")
	f.source.define(cmd, storeUsage)
	flags.StringVar(&f.catalog, "catalog", "",
		catalogUsage+", for a cluster; --wal is then bucket unless it says catalog (default: SQLite in --data)")
	catalogPasswordFlag(flags, &f.passwordFile)
	flags.StringVar(&f.Rack, "rack", "", "this broker's `zone`; clients that name theirs are kept in it")
	f.security.define(flags)
	flags.BoolVar(&f.attach, "attach", false, "serve a tiered bucket, read-only")
	flags.Var(&f.at, "at", "with --attach, serve a broker's prefix as it was then: RFC 3339, Unix milliseconds, or a time ago such as 5m")
	spanFlag(flags, &f.attachment.Interval, "attach-interval", 15*time.Second, 100*time.Millisecond,
		"how often an attached bucket is listed")
	flags.BoolVar(&f.attachment.SkipGaps, "skip-gaps", false,
		"let consumers pass over offsets that an attached bucket lacks")
}

func (f *serveFlags) defineTopicsAndGroups(flags *pflag.FlagSet) {
	flags.BoolVar(&f.Broker.AutoCreateTopics, "auto-create-topics", true,
		"create a topic when a client asks for it")
	flags.Int32Var(&f.Broker.DefaultPartitions, "default-partitions", 1, "partitions of a new topic")
	flags.Int64Var(&f.retentionMs, "retention-ms", (7 * day).Milliseconds(),
		"retention.ms of topics that set none; -1 for no limit")
	flags.Int64Var(&f.retentionBytes, "retention-bytes", -1,
		"retention.bytes of topics that set none; -1 for no limit")
	spanFlag(flags, &f.OffsetRetention, "offset-retention", 7*day, time.Second,
		"how long a group's offsets outlast their use")
	spanFlag(flags, &f.Janitor.ProducerExpiry, "producer-expiry", day, time.Second,
		"how long an idle producer is remembered")
	spanFlag(flags, &f.Janitor.TransactionalIDExpiry, "transactional-id-expiry", 7*day, time.Second,
		"how long an idle transactional id is remembered")
	spanFlag(flags, &f.Broker.MaxTransactionTimeout, "max-transaction-timeout", protocol.DefaultMaxTransactionTimeout, time.Millisecond,
		"the longest transaction.timeout.ms that a producer may ask for; Flink asks for 1h")
	spanFlag(flags, &f.GroupInitialDelay, "group-initial-delay", 500*time.Millisecond, 0,
		"how long a new group waits for one more member")
}

func (f *serveFlags) defineStorage(flags *pflag.FlagSet) {
	sizeFlag(flags, &f.WALMaxBytes, "wal-max-bytes", 8*gib, mib, pib,
		"how much may wait on the disk for the store, before producers are refused")
	sizeFlag(flags, &f.WALFileBytes, "wal-file-bytes", 64*mib, kib, gib,
		"the size at which a WAL file leaves for the bucket")
	spanFlag(flags, &f.WALFileAge, "wal-file-age", 5*time.Second, time.Millisecond,
		"the age at which a WAL file leaves for the bucket")
	spanFlag(flags, &f.WALLinger, "wal-linger", 0, 0,
		"the least time between flushes under 16 MiB, which trades latency for fewer PUTs")
	sizeFlag(flags, &f.Janitor.RollBytes, "roll-bytes", gib, kib, tib,
		"how much WAL is rolled into packs at a time; needs as much free disk")
	spanFlag(flags, &f.Janitor.RollAge, "roll-age", time.Hour, time.Second,
		"the age at which WAL is rolled into packs")
	spanFlag(flags, &f.Janitor.SnapshotInterval, "snapshot-interval", 10*time.Second, 100*time.Millisecond,
		"the least time between snapshots of the catalog, and the most that its journal waits for a WAL file, up to 30s")
	spanFlag(flags, &f.Janitor.Grace, "garbage-grace", 10*time.Minute, time.Second,
		"how long an object that is no longer needed stays in the bucket, and so how far back --at reaches")
	spanFlag(flags, &f.Janitor.TableWait, "table-max-wait", 72*time.Hour, time.Second,
		"the longest that retention and compaction wait for a topic's table that is behind")
	spanFlag(flags, &f.UploadMaxAge, "upload-max-age", upload.DefaultMaxAge, time.Millisecond,
		"the age at which a multipart upload is begun again")
}

func (f *serveFlags) defineLimits(flags *pflag.FlagSet) {
	sizeFlag(flags, &f.Broker.MaxRequestBytes, "max-request-bytes", 100*mib, kib, gib, "the largest request")
	flags.Int64Var(&f.Broker.MaxConnections, "max-connections", 10_000, "the most connections at once")
	flags.Int64Var(&f.Broker.MaxPartitions, "max-partitions", protocol.DefaultMaxPartitions,
		"the most partitions of all topics together")
	flags.Int64Var(&f.Broker.MaxGroups, "max-groups", protocol.DefaultMaxGroups,
		"the most consumer groups, counting those that only have offsets")
	sizeFlag(flags, &f.Broker.BufferBytes, "buffer-bytes", 64*mib, mib, tib,
		"memory for produced records, as much again for fetched ones, and the scale of the other buffers")
	sizeFlag(flags, &f.CacheBytes, "cache-bytes", 128*mib, 4*mib, tib,
		"memory for records that consumers may ask for")
	spanFlag(flags, &f.DrainTimeout, "drain-timeout", 25*time.Second, time.Millisecond,
		"how long SIGTERM waits for clients and the store")
}

// check refuses flags that are out of range or do not go together, and fills in the Config from the rest.
func (f *serveFlags) check(flags *pflag.FlagSet) error {
	f.WAL = broker.WALKind(*f.wal)
	f.attachment.At = f.at.Time
	f.HTTPOptional = !flags.Changed("http")
	f.Broker.Defaults = topic.Settings{
		topic.RetentionMs:    strconv.FormatInt(f.retentionMs, 10),
		topic.RetentionBytes: strconv.FormatInt(f.retentionBytes, 10),
	}

	if err := f.checkStore(); err != nil {
		return err
	}
	if err := f.metrics.check(&f.Config); err != nil {
		return err
	}
	if err := f.checkCluster(flags); err != nil {
		return err
	}
	if err := f.iceberg.check(&f.Config); err != nil {
		return err
	}
	if err := f.checkRanges(); err != nil {
		return err
	}
	if err := f.security.check(); err != nil {
		return err
	}
	if err := f.checkSchemas(); err != nil {
		return err
	}
	f.http.securesRegistry = f.Registry.Address != ""
	return f.http.check(f.HTTP, &f.security)
}

func (f *serveFlags) checkStore() (err error) {
	f.Store, err = storeOf(f.source.store, f.Data)
	switch {
	case err != nil:
		return err
	case f.at.After(time.Now()):
		return fmt.Errorf("--at %s is in the future; a time without a zone is in UTC", f.at.Format(time.RFC3339))
	case f.attach:
		return f.source.check()
	case !f.at.IsZero():
		return errors.New("--at goes with --attach")
	case f.source.config != "", len(f.source.keyPairs) > 0:
		return errors.New("--kafka-config and --key-pair go with --attach")
	}
	return nil
}

func (f *serveFlags) checkRanges() error {
	switch {
	case f.Broker.DefaultPartitions < 1 || f.Broker.DefaultPartitions > topic.MaxPartitions:
		return fmt.Errorf("--default-partitions must be from 1 to %d", topic.MaxPartitions)
	case f.retentionMs < -1 || f.retentionBytes < -1:
		return errors.New("--retention-ms and --retention-bytes must be -1 or more")
	case f.Broker.MaxConnections < 1 || f.Broker.MaxConnections > math.MaxInt32:
		return errors.New("--max-connections must be at least 1")
	case f.Broker.MaxPartitions < 1 || f.Broker.MaxGroups < 1:
		return errors.New("--max-partitions and --max-groups must be at least 1")
	case f.Broker.MaxTransactionTimeout.Milliseconds() > math.MaxInt32:
		return errors.New("--max-transaction-timeout can be at most 596h, since the protocol has 31 bits of milliseconds for it")
	}
	return nil
}

var rackForm = regexp.MustCompile(`^[\w.:/-]{0,255}$`)

func (f *serveFlags) checkCluster(flags *pflag.FlagSet) (err error) {
	switch {
	case !rackForm.MatchString(f.Rack):
		return errors.New("--rack has up to 255 letters, digits and the signs _ . : / -")
	case f.WALLinger > maxWALLinger:
		return errors.New("--wal-linger can be at most 5s, or producers would time out")
	case f.catalog == "" && f.passwordFile != "":
		return errors.New("--catalog-password-file goes with --catalog")
	case f.catalog == "":
		return nil
	case f.attach:
		return errors.New("--attach keeps its groups in --data, and takes no --catalog")
	case flags.Changed("wal") && f.WAL == broker.DiskWAL:
		return errors.New("a cluster needs --wal bucket or --wal catalog, since one broker cannot read another's disk")
	case f.source.store == "":
		return errors.New("a cluster needs a --store that all of its brokers reach")
	}

	if f.WAL == broker.DiskWAL {
		f.WAL = broker.BucketWAL
	}
	f.Database, err = databaseOf(f.catalog, f.passwordFile)
	return err
}

// storeOf parses --store. If that is empty, the bucket is a directory inside the data directory.
func storeOf(text, data string) (location.Location, error) {
	if data == "" {
		return location.Location{}, errors.New("--data must name a directory")
	}
	if text == "" {
		return location.Location{Dir: datadir.DefaultBucket(data)}, nil
	}
	where, err := location.Parse(text)
	if err != nil {
		return where, fmt.Errorf("--store: %w", err)
	}
	return where, nil
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// isReachable reports whether a client could connect to an address of this form.
func isReachable(address string) bool {
	host, portText, err := net.SplitHostPort(address)
	if err != nil || isWildcard(host) {
		return false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	return err == nil && port > 0
}
