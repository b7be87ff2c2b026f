// Package settings reads a broker's rsm.config.* keys: those of Aiven's plugin,
// unchanged, and Yarder's own under "yarder.".
//
// Every key is honoured, noted as having no effect, or refused with the reason.
// No message repeats a secret.
package settings

import (
	"errors"
	"math"
	"time"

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

// Settings is the checked form of the keys.
type Settings struct {
	BrokerID int64

	// Location is the store and the bucket.
	location.Location
	// CredentialsKey is the setting to blame if the store cannot be opened.
	CredentialsKey string

	// KeyPrefix begins the key of every object. MaskKeyPrefix keeps it out of the log.
	KeyPrefix     string
	MaskKeyPrefix bool
	Format        segment.Format
	// CustomFields go into the custom metadata that a copy returns to Kafka, as far as they fit in CustomLimit bytes.
	CustomFields []segment.CustomField
	CustomLimit  int

	Upload upload.Options
	Reader segment.ReaderOptions
	// Hedge says whether a slow GET is raced by a second one.
	Hedge bool
	// DiskCache is the directory of the disk cache, or "" if there is none.
	DiskCache      string
	DiskCacheBytes int64

	// CopyTimeout and DeleteTimeout limit a whole call. FetchTimeout limits the wait for the next byte of a read.
	CopyTimeout   time.Duration
	DeleteTimeout time.Duration
	FetchTimeout  time.Duration
	// DaemonTimeout is how long the daemon may be silent before it is replaced.
	DaemonTimeout time.Duration

	// StateDir holds the upload journal. If it is "", the daemon chooses a directory.
	StateDir string
	// HTTP is the address of the HTTP listener, or "" if there is none.
	HTTP string
	// StallThreshold is how long a closed segment may wait to be tiered before its partition is behind.
	StallThreshold time.Duration
	// PartitionMetrics says whether there are MBeans for each partition.
	PartitionMetrics bool

	// Secrets are values that must not reach a log.
	Secrets []string
	// Notes and Warnings are for the log, once.
	Notes, Warnings []string
	// KeyMistakes say why key pairs could not be read, if that is only among the Warnings.
	KeyMistakes []error
}

// Parse checks values, whose keys lack Prefix. jvm holds the broker's system
// properties. It reads the key files, and sends no request. Beside an error it
// still returns the Warnings, which may explain it.
func Parse(values, jvm map[string]string) (*Settings, error) {
	p := newParser(values)
	p.BrokerID = p.number("broker.id", 0, -1, math.MaxInt32)
	p.StateDir = p.text(StateDirKey)
	p.text("yarder.binary") // The plugin has already used this key, to start the daemon.

	p.format()
	p.customMetadata()
	p.refuseIceberg()
	p.timeouts()
	p.uploadLimits()
	p.storage(jvm)
	p.caches()
	p.monitoring()

	p.warnOfUnknownKeys()
	return p.Settings, errors.Join(p.mistakes...)
}

// ParseAccess reads only the key ring, and where the segments are if withStore is set.
// It is for commands that may run far from the broker, so a key pair that cannot be read is only a warning.
func ParseAccess(values map[string]string, withStore bool) (*Settings, error) {
	p := newParser(values)
	p.forTool = true

	p.KeyPrefix, _ = p.lookup("key.prefix")
	p.Format.Keys = p.keyRing()
	if withStore {
		p.storage(nil)
	}
	return p.Settings, errors.Join(p.mistakes...)
}
