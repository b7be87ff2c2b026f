package quota

import (
	"maps"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// A Kind is what a quota limits, by the name of its setting.
type Kind string

// The kinds.
const (
	// Produce and Fetch are in bytes a second.
	Produce Kind = "producer_byte_rate"
	Fetch   Kind = "consumer_byte_rate"
	// RequestTime is in hundredths of a second a second, so 100 is one thread's time.
	RequestTime Kind = "request_percentage"
	// Mutations is in partitions that are created or deleted a second.
	Mutations Kind = "controller_mutation_rate"
)

// bursts has, for each kind, for how long a client that has been idle can save its quota up.
var bursts = map[Kind]time.Duration{Produce: time.Second, Fetch: time.Second, RequestTime: time.Second, Mutations: 11 * time.Second}

const (
	// maxWait bounds one wait, so that a tiny quota does not hold a connection for ever. The debt stays.
	maxWait = 5 * time.Minute
	// maxDebt keeps the arithmetic of times in range.
	maxDebt = 24 * time.Hour
	// maxAccounts bounds memory, since clients choose their ids. Past it, the new ones under a default quota share one account.
	maxAccounts = 100_000
)

// Check fails unless a kind is known, and can have the value.
func (k Kind) Check(value float64) error {
	isBytes := k == Produce || k == Fetch
	switch {
	case bursts[k] == 0:
		return kafkaerr.New(kerr.InvalidRequest, "there is no quota %.200q", string(k))
	case math.IsNaN(value) || value <= 0 || value > math.MaxInt64:
		return kafkaerr.New(kerr.InvalidRequest, "%s must be above 0", k)
	case isBytes && value != math.Trunc(value):
		return kafkaerr.New(kerr.InvalidRequest, "%s must be a whole number", k)
	default:
		return nil
	}
}

// Rates are the quotas that have been set.
type Rates map[Entity]map[Kind]float64

// ParseRates reads the catalog's settings. It passes over what a later release may have added.
func ParseRates(settings map[string]map[string]string) Rates {
	rates := Rates{}
	for key, values := range settings {
		entity, err := ParseKey(key)
		if err != nil || entity.Key() != key {
			continue
		}
		rates[entity] = map[Kind]float64{}
		for name, text := range values {
			if value, err := strconv.ParseFloat(text, 64); err == nil && Kind(name).Check(value) == nil {
				rates[entity][Kind(name)] = value
			}
		}
	}
	return rates
}

// Of returns a client's quota and the entity that it is set for, or 0 if the client has none.
func (r Rates) Of(client Client, kind Kind) (rate float64, setFor Entity) {
	if len(r) == 0 {
		return 0, Entity{}
	}
	for _, e := range client.entities() {
		if rate, isSet := r[e][kind]; isSet {
			return rate, e
		}
	}
	return 0, Entity{}
}

// A Ledger keeps what clients have used. Its zero value is ready, and it is safe for concurrent use.
type Ledger struct {
	mu       sync.Mutex
	accounts map[accountKey]account
	sweptAt  time.Time
}

type accountKey struct {
	Entity
	kind Kind
}

// An account is a token bucket, kept as the time at which its rate will have paid for all that has been used.
type account struct {
	paidAt time.Time
	rate   float64
}

// Charge records that a client has used an amount, and returns for how long it must now wait. With an amount of 0 it only asks.
func (l *Ledger) Charge(rates Rates, client Client, kind Kind, amount float64, now time.Time) time.Duration {
	rate, setFor := rates.Of(client, kind)
	if rate == 0 {
		return 0
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep(now)
	key := accountKey{Entity: client.sharers(setFor), kind: kind}
	if _, exists := l.accounts[key]; !exists && len(l.accounts) >= maxAccounts {
		key.Entity = setFor
	}

	// What is owed is kept as an amount when the rate changes, so raising a quota takes effect at once.
	old := l.accounts[key]
	owed := max(old.paidAt.Sub(now).Seconds(), 0)*old.rate + amount
	debt := time.Duration(min(owed/rate, maxDebt.Seconds()) * float64(time.Second))
	l.accounts[key] = account{paidAt: now.Add(debt), rate: rate}
	return min(max(debt-bursts[kind], 0), maxWait)
}

// sweep drops the accounts that owe nothing, now and then. The caller holds mu.
func (l *Ledger) sweep(now time.Time) {
	const interval = 10 * time.Second
	if l.accounts == nil {
		l.accounts = map[accountKey]account{}
	}
	if now.Sub(l.sweptAt) >= interval {
		l.sweptAt = now
		maps.DeleteFunc(l.accounts, func(_ accountKey, a account) bool { return a.paidAt.Before(now) })
	}
}
