package settings

import (
	"cmp"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// This file reads the keys that do not depend on the kind of store.

const (
	defaultCopyTimeout    = 30 * time.Minute
	defaultDeleteTimeout  = 10 * time.Second
	defaultDaemonTimeout  = 8 * time.Second
	defaultStallThreshold = 10 * time.Minute
	defaultDiskCacheBytes = 10 << 30
	// defaultCustomLimit is Kafka's default for remote.log.metadata.custom.metadata.max.bytes.
	defaultCustomLimit = 128

	mib                  = 1 << 20
	maxUploadConcurrency = 256
)

// format reads how segments are named and written.
func (p *parser) format() {
	p.KeyPrefix, _ = p.lookup("key.prefix")
	p.MaskKeyPrefix = p.boolean("key.prefix.mask", false)

	format := &p.Format
	format.Compress = p.boolean("compression.enabled", false)
	format.Heuristic = p.boolean("compression.heuristic.enabled", false)
	if format.Heuristic && !format.Compress {
		p.refuse("compression.heuristic.enabled", "needs %scompression.enabled=true", Prefix)
	}
	format.Keys = p.keyRing()
	p.Reader.Keys = format.Keys

	maxChunkSize := int64(math.MaxInt32 / 2)
	if format.Compress || format.Keys.Active != "" {
		maxChunkSize = segment.MaxChunkSize
	}
	format.ChunkSize = p.number("chunk.size", segment.DefaultChunkSize, 1, maxChunkSize)
}

func (p *parser) customMetadata() {
	const fieldsKey = "custom.metadata.fields.include"
	for _, item := range p.list(fieldsKey) {
		if name, ok := p.oneOf(fieldsKey, item, segment.CustomFieldNames...); ok {
			p.CustomFields = append(p.CustomFields, segment.CustomField(slices.Index(segment.CustomFieldNames, name)))
		}
	}
	p.CustomLimit = int(p.number(CustomLimitKey, defaultCustomLimit, 0, math.MaxInt32))
}

// refuseIceberg refuses the keys with which Aiven's plugin writes segments as Iceberg tables.
func (p *parser) refuseIceberg() {
	if value, set := p.lookup("segment.format"); set {
		if format, _ := p.oneOf("segment.format", value, "kafka", "iceberg"); format == "iceberg" {
			p.refuse("segment.format", "the plugin does not write or read Iceberg tables")
		}
	}
	for _, key := range []string{"structure.provider.class", "iceberg.catalog.class"} {
		if value, _ := p.lookup(key); value != "" {
			p.refuse(key, "it is for Iceberg tables, which Yarder does not write or read")
		}
	}
	p.noteNoEffect("segments are not Iceberg tables",
		"iceberg.namespace", "iceberg.catalog.cache.enabled", "iceberg.catalog.cache.expiration.ms")
}

func (p *parser) timeouts() {
	p.CopyTimeout = p.millis("yarder.copy.timeout.ms", defaultCopyTimeout)
	p.FetchTimeout = p.millis("yarder.fetch.timeout.ms", segment.DefaultFetchTimeout)
	p.DeleteTimeout = p.millis("yarder.delete.timeout.ms", defaultDeleteTimeout)
	p.DaemonTimeout = p.millis("yarder.daemon.timeout.ms", defaultDaemonTimeout)

	policy := retry.Policy{
		Idle:    p.millis("yarder.request.idle.timeout.ms", retry.DefaultIdle),
		Attempt: p.millis("storage.s3.api.call.attempt.timeout", 0),
		Total:   p.millis("storage.s3.api.call.timeout", 0),
	}
	p.Upload.Retry = policy

	// Deletes and reads have short deadlines, which must leave time for a second try when the first is never answered.
	p.Upload.DeleteRetry = policy
	p.Upload.DeleteRetry.FirstIdle = p.DeleteTimeout / 4

	p.Reader.Timeout = p.FetchTimeout
	p.Reader.Retry = policy
	p.Reader.Retry.FirstIdle = p.FetchTimeout / 4
	p.Reader.Retry.MaxBackoff = time.Second
}

func (p *parser) uploadLimits() {
	p.Upload.RateLimit = p.number("upload.rate.limit.bytes.per.second", 0, mib, math.MaxInt64)
	p.Upload.MaxAge = p.millis("yarder.upload.max.age.ms", upload.DefaultMaxAge)
	p.Upload.Memory = p.number("yarder.upload.memory.bytes", upload.DefaultMemory, mib, math.MaxInt64)
	p.Upload.Concurrency = int(p.number("yarder.upload.concurrency", upload.DefaultConcurrency, 1, maxUploadConcurrency))
}

func (p *parser) caches() {
	const (
		classKey    = "fetch.chunk.cache.class"
		sizeKey     = "fetch.chunk.cache.size"
		memoryClass = aivenPackage + "fetch.cache.MemoryChunkCache"
		diskClass   = aivenPackage + "fetch.cache.DiskChunkCache"
	)
	class, _ := p.lookup(classKey)
	p.DiskCache = p.text(DiskCacheKey)
	p.DiskCacheBytes = defaultDiskCacheBytes

	// The one size is that of the disk cache or that of the memory cache, as the class says. A path alone implies the disk.
	switch {
	case class == diskClass, class == "" && p.DiskCache != "":
		p.DiskCache = p.required(DiskCacheKey)
		p.DiskCacheBytes = cmp.Or(p.cacheSize(sizeKey), defaultDiskCacheBytes)
	case class == memoryClass, class == "":
		p.Reader.LogCache = p.cacheSize(sizeKey)
	default:
		p.markKnown(sizeKey)
		p.refuse(classKey, "%s", unknownClass(class, memoryClass, diskClass))
	}
	p.Reader.IndexCache = p.cacheSize("fetch.indexes.cache.size")
	p.Hedge = p.boolean("yarder.fetch.hedge.enabled", true)

	p.noteNoEffect("read-ahead sizes itself, within the memory cache", "fetch.chunk.cache.prefetch.max.size")
	p.noteNoEffect("the manifest cache is bounded in bytes", "fetch.manifest.cache.size")
	for _, cache := range []string{"fetch.chunk.cache.", "fetch.indexes.cache.", "fetch.manifest.cache."} {
		p.noteNoEffect("segments never change, so entries stay until their room is needed", cache+"retention.ms")
		p.noteNoEffect("reads are limited by yarder.fetch.timeout.ms", cache+"get.timeout.ms")
		p.noteNoEffect("downloads are limited by memory, not by threads", cache+"thread.pool.size")
	}
}

// cacheSize returns the size of a cache in bytes, or zero for its default size.
func (p *parser) cacheSize(key string) int64 {
	size := p.number(key, 0, -1, math.MaxInt64)
	if size <= 0 {
		p.noteNoEffect("a cache is neither unbounded nor empty here, so it has its default size", key)
	}
	return max(size, 0)
}

// monitoring reads the keys about metrics, the stall alarm and the HTTP listener.
func (p *parser) monitoring() {
	// These two are only checked here. JmxMetrics.java uses them.
	p.number("metrics.num.samples", 0, 1, math.MaxInt32)
	p.number("metrics.sample.window.ms", 0, 1, math.MaxInt64)

	const levelKey = "metrics.recording.level"
	if value, set := p.lookup(levelKey); set {
		level, _ := p.oneOf(levelKey, value, "INFO", "DEBUG", "TRACE")
		p.PartitionMetrics = level != "INFO"
	}

	p.StallThreshold = p.millis("yarder.stall.threshold.ms", defaultStallThreshold)
	p.kafkaClient()

	p.HTTP = p.text(HTTPKey)
	if p.HTTP != "" {
		if _, _, err := net.SplitHostPort(p.HTTP); err != nil {
			p.refuse(HTTPKey, "must be host:port, such as 127.0.0.1:9480")
		}
	}
}

// kafkaClient accepts any key for the plugin's own Kafka client (see StallReporter.java), as long as the brokers are named too.
func (p *parser) kafkaClient() {
	const (
		clientPrefix = "yarder.kafka."
		serversKey   = clientPrefix + "bootstrap.servers"
	)
	for key := range p.values {
		if strings.HasPrefix(key, clientPrefix) {
			p.markKnown(key)
			if !p.known[serversKey] {
				p.required(serversKey)
			}
		}
	}
}
