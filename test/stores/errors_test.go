package stores_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func withRetries(t *testing.T, send func(context.Context) error) error {
	retrier := retry.New(retry.Policy{MinBackoff: time.Millisecond, MaxBackoff: time.Millisecond})
	return retrier.Do(t.Context(), retry.Request{What: "the request", Log: slog.New(slog.DiscardHandler), Send: send})
}

func TestAPassingFailureIsRetriedThoughItsStatusBlamesTheClient(t *testing.T) {
	t.Parallel()
	s := rig.NewStore(t, rig.Fake)
	bucket := open(t, config(s))
	statusByCode := map[string]int{
		"UserNetworkTooSlow":       400,
		"RequestTimeout":           400,
		"RequestThrottled":         400,
		"BandwidthLimitExceeded":   400,
		"KMS.ThrottlingException":  400,
		"KMS.KMSInternalException": 400,
		"ClientDisconnected":       499,
	}
	for code, status := range statusByCode {
		off := s.Proxy.Add(faultproxy.When(faultproxy.First(6), faultproxy.Status(status, code)))
		err := withRetries(t, func(ctx context.Context) error { return bucket.Put(ctx, code, store.BytesBody([]byte("x"))) })
		if assert.NoError(t, err) {
			assert.Contains(t, s.Objects(t), code)
		}
		off()
	}

	before := len(s.Proxy.Seen())
	s.Proxy.Add(faultproxy.Status(400, "InvalidArgument"))
	require.Error(t, withRetries(t, func(ctx context.Context) error { return bucket.Delete(ctx, "k") }))
	assert.Len(t, s.Proxy.Seen(), before+1, "any other 400 is final")
}
