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
var Nobody = Identity{Producer: -1, Epoch: -1}

// lastEpoch is the highest that a producer is given. It leaves one over, for the control batch that fences that producer.
const lastEpoch = math.MaxInt16 - 1

// A State is where a transactional id stands, by Kafka's name for it. A transaction ends in
// one commit of the catalog, so Kafka's PrepareCommit and PrepareAbort do not exist.
type State string

// These are the states of an id that exists.
const (
	Empty     State = "Empty"
	Ongoing   State = "Ongoing"
	Committed State = "CompleteCommit"
	Aborted   State = "CompleteAbort"
)

// A Transaction is the state of one transactional id. Its Identity is the producer that holds the id.
// For an id that does not exist, State is "".
type Transaction struct {
	Identity
	// Previous held the id before the last change, and may repeat the request that made it.
	Previous Identity
	State    State
}

// An Ending is what the partitions and groups of a transaction must be told.
type Ending struct {
	// Identity is written into the control batches.
	Identity
	Commit bool
}

// NewID returns a producer id that has never been used.
type NewID func() int64

func (t *Transaction) exists() bool { return t.State != "" }

func (t *Transaction) errFenced(who Identity) error {
	return kafkaerr.New(kerr.ProducerFenced, "the producer has epoch %d, and its transactional id is at %d", who.Epoch, t.Epoch)
}

// Init applies InitProducerId: it gives the id to a producer under a new epoch, and aborts any ongoing transaction.
// was is Nobody for a producer that has just started. One that is recovering from an error names itself (KIP-360).
func (t *Transaction) Init(was Identity, newID NewID) (*Ending, error) {
	recovering := was != Nobody
	switch {
	case !t.exists():
		*t = Transaction{Identity: Identity{Producer: newID()}, Previous: Nobody, State: Empty}
		return nil, nil
	case recovering && was == t.Previous && t.State != Ongoing:
		// The epoch has already been raised for this producer, by an earlier request or by a timeout.
		t.State = Empty
		return nil, nil
	case recovering && was != t.Identity:
		return nil, t.errFenced(was)
	}

	var ending *Ending
	if t.State == Ongoing {
		ending = t.AbortAndFence(newID)
	}
	// A producer that has aborted its own transaction goes on with the epoch that the abort has raised.
	abortedItsOwn := recovering && ending != nil
	if !abortedItsOwn {
		t.bumpEpoch(newID)
	}
	t.Previous = was
	t.State = Empty
	return ending, nil
}

// bumpEpoch fences the id's holder. When the epochs are used up, it takes a new producer id.
func (t *Transaction) bumpEpoch(newID NewID) {
	t.Previous = t.Identity
	t.Epoch++
	if t.Epoch > lastEpoch {
		t.Identity = Identity{Producer: newID()}
	}
}

// Check fails unless who holds the id.
func (t *Transaction) Check(who Identity) error {
	switch {
	case !t.exists() || who.Producer != t.Producer:
		return kafkaerr.New(kerr.InvalidProducerIDMapping, "producer %d does not hold this transactional id", who.Producer)
	case who.Epoch != t.Epoch:
		return t.errFenced(who)
	}
	return nil
}

// End applies EndTxn: it commits or aborts. With bump, which is KIP-890, the epoch rises, so that a late request
// cannot end the next transaction. A request that repeats one that has succeeded returns no Ending and no error.
func (t *Transaction) End(who Identity, commit, bump bool, newID NewID) (*Ending, error) {
	outcome := Aborted
	if commit {
		outcome = Committed
	}
	if t.wasEndedBy(who, bump) {
		if t.State != outcome {
			return nil, t.errCannotBecome(outcome)
		}
		return nil, nil
	}

	if err := t.Check(who); err != nil {
		return nil, err
	}
	// Under KIP-890, a client that is unsure whether it has begun a transaction may always abort.
	alwaysAllowed := bump && !commit
	if t.State != Ongoing && !alwaysAllowed {
		return nil, t.errCannotBecome(outcome)
	}

	ending := &Ending{Identity: t.Identity, Commit: commit}
	t.State = outcome
	if bump {
		ending.Epoch++
		t.bumpEpoch(newID)
	}
	return ending, nil
}

// wasEndedBy reports whether the last transaction is over, and was who's.
func (t *Transaction) wasEndedBy(who Identity, bump bool) bool {
	if t.State != Committed && t.State != Aborted {
		return false
	}
	if bump {
		return who == t.Previous
	}
	return who == t.Identity
}

func (t *Transaction) errCannotBecome(outcome State) error {
	return kafkaerr.New(kerr.InvalidTxnState, "a transaction that is %s cannot become %s", t.State, outcome)
}

// AbortAndFence aborts an ongoing transaction without its producer's request, and fences that producer.
func (t *Transaction) AbortAndFence(newID NewID) *Ending {
	ending := &Ending{Identity: Identity{Producer: t.Producer, Epoch: t.Epoch + 1}}
	t.State = Aborted
	t.bumpEpoch(newID)
	return ending
}
