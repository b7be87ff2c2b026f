package broker

import (
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// Config holds the flags of `yarder serve`, after they have been checked.
type Config struct {
	// Listeners has at least one. A cluster knows the broker by the first one's advertised address.
	Listeners []protocol.Listener
	HTTP      string
	// HTTPOptional lets the broker do without HTTP if its address is taken.
	HTTPOptional bool
	Console      console.Options
	Data         string
	Store        location.Location
	Rack         string
	Security     protocol.Security

	Registry RegistryListener
	// RemoteSchemas, if set, is another registry, in which records' schemas are looked up instead of in the catalog.
	RemoteSchemas schema.Source

	// Database makes the broker one of a cluster, and Attach makes it serve a tiered bucket.
	// At most one of them is set. With neither, it is a lone broker.
	Database *catalog.Database
	Attach   *Attachment

	// IcebergCatalog is nil if tables are in the built-in catalog.
	IcebergCatalog *warehouse.OutsideConfig

	WAL          WALKind
	WALFileBytes int64
	WALMaxBytes  int64
	WALFileAge   time.Duration
	WALLinger    time.Duration
	UploadMaxAge time.Duration
	CacheBytes   int64
	Prices       monitor.Prices

	Broker            protocol.Settings
	Janitor           janitor.Policy
	GroupInitialDelay time.Duration
	OffsetRetention   time.Duration
	DrainTimeout      time.Duration
}

// A RegistryListener says where the schema registry is served.
type RegistryListener struct {
	// Address is empty for nowhere.
	Address string
	// Exposed says that other machines reach it, and that the operator has not allowed them everything.
	Exposed bool
}

// A WALKind says where a record is when it is acknowledged. The zero value stands for DiskWAL.
type WALKind string

// These are the values of --wal.
const (
	DiskWAL    WALKind = "disk"
	BucketWAL  WALKind = "bucket"
	CatalogWAL WALKind = "catalog"
)

// An Attachment says how a tiered bucket is served. The prefix of Config.Store is that of its segments.
type Attachment struct {
	Keys     segment.KeyRing
	SkipGaps bool
	// Interval is how often the bucket is listed.
	Interval time.Duration
	// At, if set, serves a broker's prefix as it was at that time.
	At time.Time
}
