package sequence

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// An Identity is a producer's id and epoch.
type Identity struct {
	Producer int64
	Epoch    int16
}

// Nobody is the identity of a client that has none yet.
var Nobody = Identity{-1, -1}

// lastEpoch leaves one epoch over, for the marker that fences its holder.
const lastEpoch = math.MaxInt16 - 1

// A State is where a transactional id stands, by Kafka's name for it. An end is
// one commit of the catalog, so none of Kafka's states in between exists.
type State string

// The states.
const (
	Empty     State = "Empty"
	Ongoing   State = "Ongoing"
	Committed State = "CompleteCommit"
	Aborted   State = "CompleteAbort"
)

// A Transaction is the state of one transactional id.
type Transaction struct {
	Identity
	// Previous held the id before the last change, and may repeat the request that made it.
	Previous Identity
	State    State
}

// An Ending is what the partitions and groups of a transaction must be told.
type Ending struct {
	Identity // for the markers
	Commit   bool
}

// NewID returns a producer id that has never been used.
type NewID func() int64

func fenced(who Identity, t *Transaction) error {
	return kafkaerr.New(kerr.ProducerFenced, "the producer has epoch %d, and its transactional id is at %d", who.Epoch, t.Epoch)
}

// Init gives the id to a producer, which may say who it was. Any transaction under way is aborted.
func (t *Transaction) Init(was Identity, newID NewID) (ending *Ending, err error) {
	switch {
	case t.State == "":
		*t = Transaction{Identity: Identity{newID(), 0}, Previous: Nobody, State: Empty}
		return nil, nil
	case was != Nobody && was == t.Previous && t.State != Ongoing:
		t.State = Empty
		return nil, nil
	case was != Nobody && was != t.Identity:
		return nil, fenced(was, t)
	case t.State == Ongoing:
		ending = t.Expire(newID)
	}
	if ending == nil || was == Nobody {
		t.bump(newID)
	}
	t.Previous, t.State = was, Empty
	return ending, nil
}

func (t *Transaction) bump(newID NewID) {
	t.Previous = t.Identity
	if t.Epoch++; t.Epoch > lastEpoch {
		t.Identity = Identity{newID(), 0}
	}
}

// Check fails unless who holds the id.
func (t *Transaction) Check(who Identity) error {
	switch {
	case t.State == "" || who.Producer != t.Producer:
		return kafkaerr.New(kerr.InvalidProducerIDMapping, "producer %d does not hold this transactional id", who.Producer)
	case who.Epoch != t.Epoch:
		return fenced(who, t)
	}
	return nil
}

// End commits or aborts. With bump, which is KIP-890, the epoch rises, so that a
// late request cannot end the next transaction. A repeat returns no Ending.
func (t *Transaction) End(who Identity, commit, bump bool, newID NewID) (*Ending, error) {
	outcome := map[bool]State{true: Committed, false: Aborted}[commit]
	over := t.State == Committed || t.State == Aborted
	repeat := over && (bump && who == t.Previous || !bump && who == t.Identity)
	if err := t.Check(who); err != nil && !repeat {
		return nil, err
	}
	switch {
	case repeat && t.State == outcome:
		return nil, nil
	case repeat, t.State != Ongoing && (commit || !bump): // a client that is unsure may always abort
		return nil, kafkaerr.New(kerr.InvalidTxnState, "a transaction that is %s cannot become %s", t.State, outcome)
	}
	ending := &Ending{t.Identity, commit}
	if t.State = outcome; bump {
		ending.Epoch++
		t.bump(newID)
	}
	return ending, nil
}

// Expire aborts an ongoing transaction and fences its producer.
func (t *Transaction) Expire(newID NewID) *Ending {
	ending := &Ending{Identity: Identity{t.Producer, t.Epoch + 1}}
	t.State = Aborted
	t.bump(newID)
	return ending
}
