package protocol

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/quota"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// Quotas
//
// A request is always served, and charged afterwards. If its client is then over a quota, the response says for how long it
// should wait, and the connection serves nothing more for that long, in case the client does not (KIP-219).
// A producer's next request is not even received meanwhile, so it holds no memory that others need.

// These are the first versions whose clients know THROTTLING_QUOTA_EXCEEDED (KIP-599).
var refusableMutationVersions = map[kmsg.Key]int16{kmsg.CreateTopics: 6, kmsg.CreatePartitions: 3, kmsg.DeleteTopics: 5}

func (c *call) quotaClient() quota.Client {
	user := strings.TrimPrefix(c.client.Principal, "User:")
	return quota.Client{User: user, ID: truncate(c.clientID, auth.MaxName)}
}

// charge counts an amount against one of the client's quotas, and returns for how long the client is now over it.
func (c *call) charge(kind quota.Kind, amount float64) time.Duration {
	rates := c.settings.Load().quotas
	if len(rates) == 0 {
		return 0
	}
	wait := c.quotaUse.Charge(rates, c.quotaClient(), kind, amount, time.Now())
	if wait > c.throttle {
		c.metrics.throttledSeconds.WithLabelValues(string(kind)).Add((wait - c.throttle).Seconds())
		c.throttle = wait
	}
	return wait
}

// chargeRequestTime charges the time since workBegan, once. Requests that come before a client is known are free.
func (c *call) chargeRequestTime() {
	isFree := c.key == kmsg.ApiVersions || c.key == kmsg.SASLHandshake || c.key == kmsg.SASLAuthenticate
	if isFree || c.workBegan.IsZero() {
		return
	}
	const percent = 100
	c.charge(quota.RequestTime, percent*time.Since(c.workBegan).Seconds())
	c.workBegan = time.Time{}
}

// beginWait begins a time that is not the broker's work, such as a long poll. The caller must call end.
func (c *call) beginWait() (end func()) {
	began := time.Now()
	return func() { c.workBegan = c.workBegan.Add(time.Since(began)) }
}

// throttleMillis ends the work of a call, and returns what its response is to tell the client.
func (c *call) throttleMillis() int32 {
	c.chargeRequestTime()
	// After a Produce it is the reader that waits.
	if c.key != kmsg.Produce {
		c.pauseAfterResponse = max(c.pauseAfterResponse, c.throttle)
	}
	return int32(c.throttle.Milliseconds())
}

// admitMutation charges partitions that are about to be created or deleted. It refuses if the client is over its quota already.
func (c *call) admitMutation(partitions int32) error {
	if c.charge(quota.Mutations, 0) > 0 && c.version >= refusableMutationVersions[c.key] {
		return kafkaerr.New(kerr.ThrottlingQuotaExceeded, "the client is over its %s", quota.Mutations)
	}
	c.charge(quota.Mutations, float64(partitions))
	return nil
}

// fetchQuotaBytes returns the most that one response should have, which is a second of the client's quota.
func (c *call) fetchQuotaBytes() int64 {
	rate, _ := c.settings.Load().quotas.Of(c.quotaClient(), quota.Fetch)
	if rate == 0 {
		return maxFetchBytes
	}
	return int64(min(rate, maxFetchBytes))
}
