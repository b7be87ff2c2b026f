package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/broker/brokertest"
)

func TestAListenerThatOtherMachinesReachShowsTopicsAndNoRecords(t *testing.T) {
	config := brokertest.Config(t, t.TempDir())
	config.Console.Exposed = true
	b := brokertest.Start(t, config)
	b.Produce("orders", "private-value")

	_, topics := b.Get("/topics")
	assert.Contains(t, topics, "orders")
	status, records := b.Get("/topics/orders/records")
	assert.Equal(t, http.StatusForbidden, status)
	assert.Contains(t, records, "--allow-unauthenticated")
	assert.NotContains(t, records, "private-value")
}
