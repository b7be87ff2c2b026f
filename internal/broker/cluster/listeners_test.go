package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// withListeners returns a broker whose listeners are each at the host of their name, and at the port of its id.
func withListeners(id int32, names ...string) catalog.Broker {
	var endpoints []catalog.Endpoint
	for _, name := range names {
		endpoints = append(endpoints, catalog.Endpoint{Listener: name, Host: name, Port: id})
	}
	b := catalog.NewBroker("", endpoints...)
	b.ID = id
	return b
}

func addressesOn(listener string, self catalog.Broker, brokers ...catalog.Broker) (addresses []string) {
	metadata := newMetadata(brokers)
	metadata.addListenerViews(self)
	for _, b := range metadata.ForListener(listener).Brokers {
		addresses = append(addresses, catalog.Endpoint{Host: b.Host, Port: b.Port}.Address())
	}
	return addresses
}

func TestAClientIsToldOnlyOfTheBrokersThatHaveItsListener(t *testing.T) {
	brokers := []catalog.Broker{
		withListeners(1, "IN", "OUT"),
		withListeners(2, "OUT", "IN"),
		withListeners(3, "IN"),
		withListeners(4, catalog.DefaultListener),
		{ID: 5, Host: "earlier-release", Port: 5},
	}
	assert.Equal(t, []string{"IN:1", "IN:2", "IN:3", "DEFAULT:4", "earlier-release:5"}, addressesOn("IN", brokers[0], brokers...))
	assert.Equal(t, []string{"OUT:1", "OUT:2"}, addressesOn("OUT", brokers[0], brokers...))
	assert.Equal(t, []string{"IN:1", "OUT:2", "IN:3", "DEFAULT:4", "earlier-release:5"},
		addressesOn(catalog.DefaultListener, brokers[3], brokers...))
}

func TestTheLastBrokerWithAListenerNamesItselfWhileItLeaves(t *testing.T) {
	leaving := withListeners(1, "IN", "OUT")
	remaining := withListeners(2, "IN")
	assert.Equal(t, []string{"IN:2"}, addressesOn("IN", leaving, remaining))
	assert.Equal(t, []string{"OUT:1"}, addressesOn("OUT", leaving, remaining))
}

func TestABrokerKeepsItsEndpoints(t *testing.T) {
	endpoint := rapid.Custom(func(t *rapid.T) catalog.Endpoint {
		return catalog.Endpoint{
			Listener: rapid.StringMatching(`[A-Z0-9_-]{1,8}`).Draw(t, "listener"),
			Host:     rapid.StringMatching(`[a-f0-9.:%=-]{1,20}`).Draw(t, "host"),
			Port:     rapid.Int32Range(1, 65535).Draw(t, "port"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		endpoints := rapid.SliceOfN(endpoint, 1, 4).Draw(t, "endpoints")
		assert.Equal(t, endpoints, catalog.NewBroker("", endpoints...).Endpoints())
	})
}
