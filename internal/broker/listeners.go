package broker

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/protocol"
)

// listen opens the listeners for Kafka clients, and works out the addresses that they are told to use.
func (p *process) listen(ctx context.Context) ([]protocol.Listener, error) {
	var opened []protocol.Listener
	var endpoints []catalog.Endpoint
	for _, listener := range p.Listeners {
		socket, err := new(net.ListenConfig).Listen(ctx, "tcp", listener.Address)
		if err != nil {
			return nil, fmt.Errorf("--listen: %w", err)
		}
		p.onClose(func() { _ = socket.Close() })

		listener.Socket = socket
		opened = append(opened, listener)
		endpoints = append(endpoints, endpointOf(listener))
	}
	p.self = catalog.NewBroker(p.Rack, endpoints...)
	return opened, nil
}

// endpointOf returns the address that an open listener's clients are told to use.
func endpointOf(listener protocol.Listener) catalog.Endpoint {
	// The form of both addresses was checked with the flags.
	host, _, _ := net.SplitHostPort(listener.Address)
	port := listener.Socket.Addr().(*net.TCPAddr).Port
	if listener.Advertise != "" {
		var portText string
		host, portText, _ = net.SplitHostPort(listener.Advertise)
		port, _ = strconv.Atoi(portText)
	}
	return catalog.Endpoint{Listener: listener.Name, Host: host, Port: int32(port)}
}

// advertised returns the first listener's advertised address.
func (p *process) advertised() string { return p.self.Endpoints()[0].Address() }

// logListeners describes each of several listeners, since the line "ready" has room only for the first.
func (p *process) logListeners(listeners []protocol.Listener) {
	if len(listeners) == 1 {
		return
	}
	for _, listener := range listeners {
		p.log.Info("listening",
			"listener", listener.Name, "address", listener.Socket.Addr().String(), "advertised", endpointOf(listener).Address(),
			"protocol", listener.SecurityProtocol(), "sasl", listener.Mechanisms, "clientCertificates", listener.MutualTLS,
			"acls", p.Security.ChecksACLs(listener))
	}
}
