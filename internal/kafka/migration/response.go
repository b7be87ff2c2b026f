package migration

import "time"

// A Response has an Error, or else the answer to its request.
type Response struct {
	Error string `json:"error,omitempty"`
	// Retry says that the error may pass, and that the request may be sent again.
	Retry bool `json:"retry,omitempty"`

	// Plan answers Start.
	Plan *Plan `json:"plan,omitempty"`
	// Migrations answers Status.
	Migrations []Status `json:"migrations,omitempty"`
	// Finished answers Finish.
	Finished *Finished `json:"finished,omitempty"`
	// Aborted answers Abort, with the topics that have been removed.
	Aborted []string `json:"aborted,omitempty"`
}

// A Plan says what a migration copies, and what it does not.
type Plan struct {
	// Source is the source's cluster id.
	Source   string         `json:"source"`
	Topics   []PlannedTopic `json:"topics"`
	Findings []Finding      `json:"findings"`
}

// A PlannedTopic is one of the source's topics that is selected.
type PlannedTopic struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
	// Offsets is the sum of each partition's offsets, from its start to its end.
	Offsets int64 `json:"offsets"`
}

// A Finding is something that would not carry over.
type Finding struct {
	// Subject is what it concerns, such as "topic orders" or "quotas".
	Subject string `json:"subject"`
	// Text is a sentence that says what differs, and what to do.
	Text string `json:"text"`
	// Blocks says that the migration does not start until this has been mended.
	Blocks bool `json:"blocks,omitempty"`
}

// A State is how far a topic has come.
type State string

// A topic goes through these in order. It leaves out Adopting if it has no tiered history to adopt.
const (
	Adopting  State = "adopting"
	Following State = "following"
	CutOver   State = "finished"
)

// Stopped is the state of a topic that is no longer followed, because the source's log is no longer the one that was copied.
const Stopped State = "stopped"

// A Status describes the migration from one source. It holds no secret.
type Status struct {
	// Source is the source's cluster id.
	Source  string   `json:"source"`
	Brokers []string `json:"brokers"`
	// CheckedAt is when the source last answered.
	CheckedAt time.Time `json:"checkedAt,omitzero"`
	// Problems are what keeps the migration as a whole from going on, such as a source that cannot be reached.
	Problems       []string      `json:"problems"`
	BytesPerSecond int64         `json:"bytesPerSecond,omitempty"`
	Topics         []TopicStatus `json:"topics"`
	// Groups counts the groups whose offsets have been copied, and MovedGroups those of them that have been used here since.
	Groups      int `json:"groups"`
	MovedGroups int `json:"movedGroups"`
	// ACLs and Schemas count what has been copied. They are nil if that was not asked for.
	ACLs    *int `json:"acls,omitempty"`
	Schemas *int `json:"schemas,omitempty"`
}

// A TopicStatus is one topic's part of a Status.
type TopicStatus struct {
	Name       string `json:"name"`
	State      State  `json:"state"`
	Partitions int32  `json:"partitions"`
	// Lag is how many of the source's offsets have yet to be copied.
	Lag int64 `json:"lag"`
	// SecondsLeft is how long that will take at the recent pace. It is nil if the lag is not falling.
	SecondsLeft *int64 `json:"secondsLeft,omitempty"`
	// StrayOffsets counts the offsets that have been written to the source since the cut-over. They are not here.
	StrayOffsets int64 `json:"strayOffsets"`
	// AdoptedBytes are served from the source's bucket, which must stay as long as there are any.
	AdoptedBytes int64 `json:"adoptedBytes"`
	// Problem is what needs an operator. Warning is something that has happened, and does not stop the topic.
	Problem string `json:"problem,omitempty"`
	Warning string `json:"warning,omitempty"`
}

// Finished is the outcome of one attempt to cut over. It is complete once Waiting is empty.
type Finished struct {
	// Topics take writes. Unless another attempt is worth making, the bucket's journal says so too.
	Topics  []string  `json:"topics"`
	Waiting []Waiting `json:"waiting"`
}

// Waiting is a topic that cannot be cut over yet.
type Waiting struct {
	Topic string `json:"topic"`
	// Reason names the cause, such as the producers that still write or the transactions that are open.
	Reason string `json:"reason"`
	// Permanent says that waiting will not help.
	Permanent bool `json:"permanent,omitempty"`
}
