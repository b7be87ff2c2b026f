package protocol

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Defaults for Settings.
const (
	DefaultMaxPartitions = 500_000
	DefaultMaxGroups     = 200_000
	// DefaultMaxTransactionTimeout is Kafka's default of transaction.max.timeout.ms.
	DefaultMaxTransactionTimeout = 15 * time.Minute
)

// Options configure a Server.
type Options struct {
	Settings
	Security
	// Listeners have been opened, and are closed with the Server.
	Listeners []Listener
	Cluster   *cluster.Member
	ClusterID string
	Catalog   Catalog
	// Logs is what consumers read.
	Logs Logs
	// OwnLogs is what producers append to. It is the same as Logs, or nil if Logs is an attached bucket.
	OwnLogs *partitionlog.Logs
	Groups  *group.Coordinator
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// ReportDamage is called when records turn out to be corrupt or missing.
	ReportDamage func(error)
}

// Settings is what an operator can set.
type Settings struct {
	AutoCreateTopics  bool
	DefaultPartitions int32
	// Defaults has the values of the configs that a topic does not set itself.
	Defaults topic.Settings

	MaxRequestBytes int64
	MaxConnections  int64
	// BufferBytes is the scale of the budgets in memory.go.
	BufferBytes int64
	// MaxTransactionTimeout is Kafka's transaction.max.timeout.ms. Zero means DefaultMaxTransactionTimeout.
	MaxTransactionTimeout time.Duration
	// MaxPartitions bounds the partitions of all topics together. Zero means DefaultMaxPartitions.
	MaxPartitions int64
	// MaxGroups bounds the consumer groups in the catalog. Zero means DefaultMaxGroups.
	MaxGroups int64
}

func (s *Server) maxTransactionMillis() int64 {
	return cmp.Or(s.MaxTransactionTimeout, DefaultMaxTransactionTimeout).Milliseconds()
}

// Security is what all listeners have in common: who the users are, and to whom ACLs apply.
type Security struct {
	// Users are those of --sasl-users. They take the place of the catalog's users of the same names.
	Users []auth.Credential
	// Issuer checks tokens. It is set if a listener offers OAUTHBEARER, and the Server runs it.
	Issuer *auth.Issuer
	// MaxSession is how long a client of SASL may go without signing in again, or 0 for as long as its credential lasts.
	MaxSession time.Duration
	// PrincipalRules name the holders of certificates.
	PrincipalRules auth.PrincipalRules
	// SuperUsers are the principals to which no ACL applies.
	SuperUsers []string
	// AnonymousACLs applies ACLs also to the listeners that do not ask clients who they are.
	AnonymousACLs bool
}

// ChecksACLs reports whether ACLs apply to a listener's clients. If not, they may do anything.
func (s Security) ChecksACLs(listener Listener) bool {
	return s.AnonymousACLs || listener.Authenticates()
}
