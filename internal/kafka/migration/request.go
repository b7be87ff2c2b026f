// Package migration defines what `yarder migrate` asks of a broker, and what the broker answers.
//
// A request is JSON in a tagged field (KIP-482) of an IncrementalAlterConfigs request that names no resource. So it has
// the listener's TLS, sign-in and ACLs, and needs no API that Kafka lacks. Kafka ignores the field and answers without one.
//
// A request carries secrets, and never the path of a file that holds one. The command reads its files itself.
package migration

// Tag is the number of the tagged field, in the request and in the response. It is far above any that Kafka uses.
const Tag = 0x5952

// Version is that of the JSON. A broker refuses any other.
const Version = 1

// A Request has exactly one of its operations set.
type Request struct {
	Version int `json:"version"`

	Start   *Start     `json:"start,omitempty"`
	Status  *Selection `json:"status,omitempty"`
	Finish  *Finish    `json:"finish,omitempty"`
	Abort   *Selection `json:"abort,omitempty"`
	History *History   `json:"history,omitempty"`
	Forget  *Forget    `json:"forget,omitempty"`
}

// OnlyReads reports whether the request is for the status, and for nothing else.
func (r Request) OnlyReads() bool { return r == Request{Version: r.Version, Status: r.Status} }

// A Selection names topics.
type Selection struct {
	// Topics is a regular expression in Go's syntax, which must match the whole of a name.
	Topics string `json:"topics"`
}

// Start begins a migration. For a source that has one already, it adds topics and replaces the other settings.
type Start struct {
	Selection
	// DryRun asks only for the Plan.
	DryRun bool `json:"dryRun,omitempty"`
	// Source is nil if no Kafka is left, and the topics are those of Tiered.
	Source *Source `json:"source,omitempty"`
	// BytesPerSecond bounds what all brokers together fetch. Zero is no bound.
	BytesPerSecond int64 `json:"bytesPerSecond,omitempty"`
	ACLs           bool  `json:"acls,omitempty"`
	// Registry, if set, is the schema registry whose schemas are copied.
	Registry *Registry `json:"registry,omitempty"`
	// Tiered, if set, is where the source has tiered its segments, which are then adopted.
	Tiered *Tiered `json:"tiered,omitempty"`
	// CopyHistory has the adopted segments copied into the cluster's own bucket, in the background.
	CopyHistory bool `json:"copyHistory,omitempty"`
}

// A Source says how to reach the cluster that is followed.
type Source struct {
	Brokers []string `json:"brokers"`
	// Properties are a Kafka client's settings for TLS and SASL. They are secret, and refer to no file or variable.
	Properties map[string]string `json:"properties,omitempty"`
}

// Finish is one attempt to cut topics over. The broker answers within a few seconds, and the command repeats it.
type Finish struct {
	Selection
	// Force opens the topics as they are, without asking the source. Open transactions are aborted.
	Force bool `json:"force,omitempty"`
}

// Forget stops watching a source whose topics have all been cut over or given up, and erases its secrets.
type Forget struct {
	// Source is the source's cluster id. It may be empty if there is only one.
	Source string `json:"source,omitempty"`
}
