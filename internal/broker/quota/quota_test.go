package quota_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/quota"
)

var billing = quota.Client{User: "alice", ID: "billing"}

func TestTheMostSpecificQuotaApplies(t *testing.T) {
	// This is the order of Kafka's documentation.
	inOrder := []string{
		"client-id=billing&user=alice", "client-id=&user=alice", "user=alice",
		"client-id=billing&user=", "client-id=&user=", "user=",
		"client-id=billing", "client-id=",
	}
	settings := map[string]map[string]string{
		"user=bob":                            {"producer_byte_rate": "99"},
		"client-id=billing&user=alice&zone=a": {"producer_byte_rate": "98"},
	}
	for i, key := range inOrder {
		settings[key] = map[string]string{"producer_byte_rate": fmt.Sprint(i + 1)}
	}
	for i, key := range inOrder {
		rate, setFor := quota.ParseRates(settings).Of(billing, quota.Produce)
		assert.EqualValues(t, i+1, rate)
		assert.Equal(t, key, setFor.Key())
		delete(settings, key)
	}
	rate, _ := quota.ParseRates(settings).Of(billing, quota.Produce)
	assert.Zero(t, rate)
}

func TestAUsersClientsShareItsQuotaAndADefaultIsForEachUser(t *testing.T) {
	rates := quota.ParseRates(map[string]map[string]string{"user=": {"producer_byte_rate": "100"}})
	var ledger quota.Ledger
	now := time.Now()
	assert.Equal(t, 2*time.Second, ledger.Charge(rates, billing, quota.Produce, 300, now))
	assert.Equal(t, 3*time.Second, ledger.Charge(rates, quota.Client{User: "alice", ID: "other"}, quota.Produce, 100, now))
	assert.Zero(t, ledger.Charge(rates, quota.Client{User: "bob", ID: "billing"}, quota.Produce, 100, now))
	assert.Zero(t, ledger.Charge(rates, billing, quota.Fetch, 1000, now))

	raised := quota.ParseRates(map[string]map[string]string{"user=": {"producer_byte_rate": "1000"}})
	assert.Zero(t, ledger.Charge(raised, billing, quota.Produce, 0, now))
}

func TestAClientThatWaitsAsItIsToldGetsItsQuotaAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate := float64(rapid.IntRange(1000, 1e9).Draw(t, "rate"))
		rates := quota.Rates{{ClientID: quota.Named(nil)}: {quota.Fetch: rate}}
		var ledger quota.Ledger
		began := time.Now()
		now := began
		var used float64
		for _, share := range rapid.SliceOfN(rapid.Float64Range(0.1, 20), 20, 50).Draw(t, "seconds' worth") {
			used += share * rate
			now = now.Add(ledger.Charge(rates, billing, quota.Fetch, share*rate, now))
		}
		// A second's worth had been saved up.
		require.InDelta(t, used/rate-1, now.Sub(began).Seconds(), 0.001)
	})
}

func TestAnyNameSurvivesItsKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := string(rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "name"))
		entity := quota.Entity{User: quota.Named(&name), ClientID: quota.Named(nil)}
		parsed, err := quota.ParseKey(entity.Key())
		require.NoError(t, err)
		require.Equal(t, entity, parsed)
	})
}
