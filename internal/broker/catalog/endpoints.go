package catalog

import (
	"net"
	"strconv"
	"strings"
)

// DefaultListener is the name of a listener that was given none, as the one listener of an earlier release was not.
const DefaultListener = "DEFAULT"

// An Endpoint is the address at which clients are told to reach one of a broker's listeners.
// Neither the listener's name nor the host has white space in it, and the name has no equals sign.
type Endpoint struct {
	Listener string
	Host     string
	Port     int32
}

// Address returns the endpoint as host:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// NewBroker returns a broker that has no id yet. It needs at least one endpoint.
func NewBroker(rack string, endpoints ...Endpoint) Broker {
	var words []string
	for _, e := range endpoints {
		words = append(words, e.Listener+"="+e.Address())
	}
	return Broker{Host: endpoints[0].Host, Port: endpoints[0].Port, Rack: rack, Listeners: strings.Join(words, " ")}
}

// Endpoints returns the broker's endpoints in the order of its listeners. There is always at least one.
func (b Broker) Endpoints() []Endpoint {
	var endpoints []Endpoint
	for word := range strings.FieldsSeq(b.Listeners) {
		if endpoint, ok := parseEndpoint(word); ok {
			endpoints = append(endpoints, endpoint)
		}
	}
	if len(endpoints) == 0 {
		return []Endpoint{{Listener: DefaultListener, Host: b.Host, Port: b.Port}}
	}
	return endpoints
}

func parseEndpoint(word string) (endpoint Endpoint, ok bool) {
	name, address, _ := strings.Cut(word, "=")
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return Endpoint{}, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return Endpoint{}, false
	}
	return Endpoint{Listener: name, Host: host, Port: int32(port)}, true
}
