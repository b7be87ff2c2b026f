// Package settings reads a broker's rsm.config.* keys: those of Aiven's plugin,
// unchanged, and Yarder's own under "yarder.".
//
// Every key is honoured, noted as having no effect, or refused with the reason.
// No message repeats a secret.
package settings

import (
	"cmp"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// StateDirKey names the directory of the upload journal.
const StateDirKey = "yarder.state.dir"

// CustomLimitKey names the most bytes of custom metadata that Kafka accepts.
const CustomLimitKey = "yarder.custom.metadata.max.bytes"

// HTTPKey names the address of the daemon's HTTP listener.
const HTTPKey = "yarder.http.address"

// DiskCacheKey names the directory of the disk cache.
const DiskCacheKey = "fetch.chunk.cache.path"

const defaultDiskCache = 10 << 30

// Settings is the checked form of the keys.
type Settings struct {
	BrokerID int64

	location.Location
	// CredentialsKey is the setting to blame if the store cannot be opened.
	CredentialsKey string

	KeyPrefix     string
	MaskKeyPrefix bool
	Format        segment.Format
	CustomFields  []segment.CustomField
	CustomLimit   int

	Upload         upload.Options
	Reader         segment.ReaderOptions
	Hedge          bool
	DiskCache      string // "" for none
	DiskCacheBytes int64

	CopyTimeout, FetchTimeout, DeleteTimeout time.Duration
	// DaemonTimeout is how long the daemon may be silent before it is replaced.
	DaemonTimeout    time.Duration
	StateDir         string
	HTTP             string // "" for no listener
	StallThreshold   time.Duration
	PartitionMetrics bool

	// Secrets are values that must not reach a log.
	Secrets []string
	// Notes and Warnings are for the log, once.
	Notes, Warnings []string
}

// Parse checks values, whose keys lack Prefix. jvm holds the broker's system
// properties. It reads the key files, and sends no request. Beside an error it
// still returns the Warnings, which may explain it.
func Parse(values, jvm map[string]string) (*Settings, error) {
	p := parse(values, jvm)
	return p.Settings, errors.Join(p.mistakes...)
}

// ParseAccess reads only the key ring, and where the segments are if withStore is set.
// It is for commands that may run far from the broker, so a key pair that cannot be read is only a warning.
func ParseAccess(values map[string]string, withStore bool) (*Settings, error) {
	p := &parser{values: values, known: map[string]bool{}, Settings: &Settings{}, guest: true}
	p.KeyPrefix, _ = p.lookup("key.prefix")
	if p.Format.Keys = p.keyRing(); withStore {
		p.storage(nil)
	}
	return p.Settings, errors.Join(p.mistakes...)
}

func parse(values, jvm map[string]string) *parser {
	p := &parser{values: values, known: map[string]bool{}, Settings: &Settings{}}
	p.BrokerID = p.number("broker.id", 0, -1, math.MaxInt32)
	p.StateDir = p.text(StateDirKey)
	p.text("yarder.binary") // the plugin has used it already
	p.format()
	p.limits()
	p.storage(jvm)
	p.caches()
	p.metrics()
	p.warnOfUnknown()
	return p
}

func (p *parser) metrics() {
	const levelKey = "metrics.recording.level"
	p.number("metrics.num.samples", 0, 1, math.MaxInt32) // these two are for the plugin
	p.number("metrics.sample.window.ms", 0, 1, math.MaxInt64)
	if value, set := p.lookup(levelKey); set {
		level, _ := p.oneOf(levelKey, value, "INFO", "DEBUG", "TRACE")
		p.PartitionMetrics = level != "INFO"
	}
	p.StallThreshold = p.millis("yarder.stall.threshold.ms", 10*time.Minute)
	const clientPrefix = "yarder.kafka." // for the plugin's own Kafka client
	for key := range p.values {
		if strings.HasPrefix(key, clientPrefix) && !p.known[key] {
			p.lookup(key)
			if !p.known[clientPrefix+"bootstrap.servers"] {
				p.required(clientPrefix + "bootstrap.servers")
			}
		}
	}
	if p.HTTP = p.text(HTTPKey); p.HTTP != "" {
		if _, _, err := net.SplitHostPort(p.HTTP); err != nil {
			p.refuse(HTTPKey, "must be host:port, such as 127.0.0.1:9480")
		}
	}
}

func (p *parser) format() {
	p.KeyPrefix, _ = p.lookup("key.prefix")
	p.MaskKeyPrefix = p.boolean("key.prefix.mask", false)

	f := &p.Format
	f.Compress = p.boolean("compression.enabled", false)
	f.Heuristic = p.boolean("compression.heuristic.enabled", false)
	if f.Heuristic && !f.Compress {
		p.refuse("compression.heuristic.enabled", "needs %scompression.enabled=true", Prefix)
	}
	f.Keys = p.keyRing()
	p.Reader.Keys = f.Keys
	largest := int64(math.MaxInt32 / 2)
	if f.Compress || f.Keys.Active != "" {
		largest = segment.MaxChunkSize
	}
	f.ChunkSize = p.number("chunk.size", segment.DefaultChunkSize, 1, largest)

	const fieldsKey = "custom.metadata.fields.include"
	for _, item := range p.list(fieldsKey) {
		if name, ok := p.oneOf(fieldsKey, item, segment.CustomFieldNames...); ok {
			p.CustomFields = append(p.CustomFields, segment.CustomField(slices.Index(segment.CustomFieldNames, name)))
		}
	}
	p.CustomLimit = int(p.number(CustomLimitKey, 128, 0, math.MaxInt32))

	if value, set := p.lookup("segment.format"); set {
		if format, _ := p.oneOf("segment.format", value, "kafka", "iceberg"); format == "iceberg" {
			p.refuse("segment.format", "Yarder does not write or read Iceberg tables")
		}
	}
	for _, key := range []string{"structure.provider.class", "iceberg.catalog.class"} {
		if value, _ := p.lookup(key); value != "" {
			p.refuse(key, "it is for Iceberg tables, which Yarder does not write or read")
		}
	}
	p.note("segments are not Iceberg tables", "iceberg.namespace", "iceberg.catalog.cache.enabled", "iceberg.catalog.cache.expiration.ms")
}

func (p *parser) limits() {
	p.CopyTimeout = p.millis("yarder.copy.timeout.ms", 30*time.Minute)
	p.FetchTimeout = p.millis("yarder.fetch.timeout.ms", segment.DefaultFetchTimeout)
	p.DeleteTimeout = p.millis("yarder.delete.timeout.ms", 10*time.Second)
	p.DaemonTimeout = p.millis("yarder.daemon.timeout.ms", 8*time.Second)

	policy := retry.Policy{
		Idle:    p.millis("yarder.request.idle.timeout.ms", retry.DefaultIdle),
		Attempt: p.millis("storage.s3.api.call.attempt.timeout", 0),
		Total:   p.millis("storage.s3.api.call.timeout", 0),
	}
	u := &p.Upload
	u.Retry, u.DeleteRetry, p.Reader.Retry = policy, policy, policy
	// Short deadlines must leave time for a second try when the first is never answered.
	u.DeleteRetry.FirstIdle = p.DeleteTimeout / 4
	p.Reader.Timeout, p.Reader.Retry.FirstIdle, p.Reader.Retry.MaxBackoff = p.FetchTimeout, p.FetchTimeout/4, time.Second

	u.RateLimit = p.number("upload.rate.limit.bytes.per.second", 0, 1<<20, math.MaxInt64)
	u.MaxAge = p.millis("yarder.upload.max.age.ms", upload.DefaultMaxAge)
	u.Memory = p.number("yarder.upload.memory.bytes", upload.DefaultMemory, 1<<20, math.MaxInt64)
	u.Concurrency = int(p.number("yarder.upload.concurrency", upload.DefaultConcurrency, 1, 256))
}

func (p *parser) caches() {
	const classKey, sizeKey = "fetch.chunk.cache.class", "fetch.chunk.cache.size"
	const inMemory, onDisk = aiven + "fetch.cache.MemoryChunkCache", aiven + "fetch.cache.DiskChunkCache"
	class, _ := p.lookup(classKey)
	switch p.DiskCache, p.DiskCacheBytes = p.text(DiskCacheKey), defaultDiskCache; {
	case class == onDisk, class == "" && p.DiskCache != "":
		p.DiskCache, p.DiskCacheBytes = p.required(DiskCacheKey), cmp.Or(p.cacheSize(sizeKey), defaultDiskCache)
	case class == inMemory, class == "":
		p.Reader.LogCache = p.cacheSize(sizeKey)
	default:
		p.lookup(sizeKey)
		p.refuse(classKey, "%s", customClass(class, inMemory, onDisk))
	}
	p.Reader.IndexCache, p.Hedge = p.cacheSize("fetch.indexes.cache.size"), p.boolean("yarder.fetch.hedge.enabled", true)

	p.note("read-ahead sizes itself, within the memory cache", "fetch.chunk.cache.prefetch.max.size")
	p.note("the manifest cache is bounded in bytes", "fetch.manifest.cache.size")
	for _, cache := range []string{"fetch.chunk.cache.", "fetch.indexes.cache.", "fetch.manifest.cache."} {
		p.note("segments never change, so entries stay until their room is needed", cache+"retention.ms")
		p.note("reads are limited by yarder.fetch.timeout.ms", cache+"get.timeout.ms")
		p.note("downloads are limited by memory, not by threads", cache+"thread.pool.size")
	}
}

// cacheSize returns zero for the default.
func (p *parser) cacheSize(key string) int64 {
	size := p.number(key, 0, -1, math.MaxInt64)
	if size <= 0 {
		p.note("a cache is neither unbounded nor empty here, so it has its default size", key)
	}
	return max(size, 0)
}
