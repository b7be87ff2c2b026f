package console

import (
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxWatchedGroups bounds the groups whose lag is sampled because somebody has looked at them.
const maxWatchedGroups = 20

// history is the last hour, for the plots. It is only in memory, so each broker has its own. sampler.go fills it.
type history struct {
	appends appendCounter

	mu sync.Mutex // guards the fields below
	// records is the rate of all topics together, and requests that of this broker's requests to the store.
	records, requests series
	// dollars is what this broker's requests would cost in a month, at the rate of each sample.
	dollars series
	// rates has each topic's latest rate by its number, unless that is 0. It is never changed, only replaced.
	rates map[int64]float64
	// topics has the rates of topics that have been busy within the hour.
	topics seriesSet[int64]
	lags   seriesSet[lagKey]
	// watched has when each group's page was last shown.
	watched map[string]time.Time
}

// A lagKey is a groupTopic of a fixed size.
type lagKey struct {
	group [sha256.Size]byte
	topic topic.Partition
}

func (g groupTopic) key() lagKey {
	return lagKey{group: sha256.Sum256([]byte(g.group)), topic: g.topic}
}

func newHistory() *history {
	return &history{topics: seriesSet[int64]{}, lags: seriesSet[lagKey]{}, watched: map[string]time.Time{}}
}

// addRates records the appends since the last call, and reports whether there were any.
func (h *history) addRates(now time.Time, elapsed time.Duration) bool {
	rates := map[int64]float64{}
	var total float64
	for number, gained := range h.appends.take() {
		rates[number] = float64(gained) / elapsed.Seconds()
		total += rates[number]
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.rates = rates
	h.records = h.records.with(sampleAt(now, total))
	for number, s := range h.topics {
		h.topics[number] = s.with(sampleAt(now, rates[number]))
		if h.topics[number].isZero() {
			delete(h.topics, number)
		}
	}
	for number, rate := range rates {
		if _, ok := h.topics[number]; !ok {
			h.topics.add(number, sampleAt(now, rate))
		}
	}
	return total > 0
}

func (h *history) addRequests(now time.Time, perSecond, dollarsPerMonth float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = h.requests.with(sampleAt(now, perSecond))
	h.dollars = h.dollars.with(sampleAt(now, dollarsPerMonth))
}

// addLags records lags, and reports whether any differs from its last sample.
func (h *history) addLags(now time.Time, lags map[groupTopic]int64) (changed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.lags, func(_ lagKey, s series) bool {
		return len(s) > 0 && now.Sub(s[len(s)-1].time()) > historyLength
	})

	for of, lag := range lags {
		key := of.key()
		if _, ok := h.watched[of.group]; ok {
			h.lags.admit(key)
		}
		next := sampleAt(now, float64(lag))
		if s := h.lags[key]; len(s) > 0 && s[len(s)-1].value != next.value {
			changed = true
		}
		h.lags.add(key, next)
	}
	return changed
}

// watch has a group's lag sampled for the next hour, in place of the group that was looked at longest ago.
func (h *history) watch(group string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watched[group] = time.Now()
	if len(h.watched) > maxWatchedGroups {
		byTime := func(a, b string) int { return h.watched[a].Compare(h.watched[b]) }
		delete(h.watched, slices.MinFunc(slices.Collect(maps.Keys(h.watched)), byTime))
	}
}

func (h *history) watchedGroups() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.watched, func(_ string, at time.Time) bool { return time.Since(at) > historyLength })
	return slices.Collect(maps.Keys(h.watched))
}

// latestRates returns the offsets a second that each topic gains, by its number. The caller must not change them.
func (h *history) latestRates() map[int64]float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.rates
}

func (h *history) totals() (records, requests, dollars series) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.records), slices.Clone(h.requests), slices.Clone(h.dollars)
}

// follow has a busy topic's rate kept from now on, even if more topics are busy than there is room for.
func (h *history) follow(number int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.rates[number] > 0 {
		h.topics.admit(number)
	}
}

// topicRate returns a topic's rates. While every busy topic fits, one that has no sample at some time was idle then.
func (h *history) topicRate(number int64) series {
	h.mu.Lock()
	defer h.mu.Unlock()
	own := h.topics[number]
	if len(h.topics) >= maxSeries {
		return slices.Clone(own)
	}

	var idle series
	for _, each := range h.records[:max(0, len(h.records)-len(own))] {
		idle = append(idle, sample{at: each.at})
	}
	return append(idle, own...)
}

// groupLag returns a group's lag in some topics together.
func (h *history) groupLag(topics []groupTopic) series {
	h.mu.Lock()
	defer h.mu.Unlock()
	var all []series
	for _, each := range topics {
		if s := h.lags[each.key()]; len(s) > 0 {
			all = append(all, s)
		}
	}
	return sum(all)
}
