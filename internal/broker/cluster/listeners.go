package cluster

import (
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// ForListener returns the cluster as the clients of one of this broker's listeners are told of it: only the brokers that
// have that listener, each with its address there. Any broker can serve any partition, so the leaders are chosen among these.
func (m *Metadata) ForListener(name string) *Metadata {
	if view, ok := m.byListener[name]; ok {
		return view
	}
	return m
}

// Broker returns the broker that has an id, if it is listed.
func (m *Metadata) Broker(id int32) (broker catalog.Broker, ok bool) {
	for _, b := range m.Brokers {
		if b.ID == id {
			return b, true
		}
	}
	return catalog.Broker{}, false
}

// addListenerViews prepares what ForListener returns. It is the last step before the Metadata is shared.
func (m *Metadata) addListenerViews(self catalog.Broker) {
	m.byListener = map[string]*Metadata{}
	for i, own := range self.Endpoints() {
		var brokers []catalog.Broker
		for _, b := range m.Brokers {
			if endpoint, ok := matchingEndpoint(b, own.Listener, i == 0); ok {
				brokers = append(brokers, atEndpoint(b, endpoint))
			}
		}
		if len(brokers) == 0 {
			// Clients must be told of some broker, even by the last one that has their listener while it leaves.
			brokers = []catalog.Broker{atEndpoint(self, own)}
		}

		view := newMetadata(brokers)
		view.Changed = m.Changed
		view.Settings = m.Settings
		m.byListener[own.Listener] = view
	}
}

// matchingEndpoint returns where a broker serves the clients of one of this broker's listeners, which may be its first.
//
// That is its listener of the same name. Failing that, two first listeners match if either has no name. This keeps a cluster
// whole while it is upgraded from a release that had no names, and while its listener is given a name one broker at a time.
func matchingEndpoint(b catalog.Broker, listener string, isFirst bool) (endpoint catalog.Endpoint, ok bool) {
	endpoints := b.Endpoints()
	for _, e := range endpoints {
		if e.Listener == listener {
			return e, true
		}
	}

	eitherIsUnnamed := listener == catalog.DefaultListener || endpoints[0].Listener == catalog.DefaultListener
	if isFirst && eitherIsUnnamed {
		return endpoints[0], true
	}
	return catalog.Endpoint{}, false
}

func atEndpoint(b catalog.Broker, endpoint catalog.Endpoint) catalog.Broker {
	b.Host = endpoint.Host
	b.Port = endpoint.Port
	return b
}
