// Package admin manages the topics, groups, ACLs and users of a running cluster, Yarder's or Kafka's, as any client could.
//
// A method that works on several things goes on past one that fails. It returns what it has for the others together with an
// error that names each failure, so that a partial result is never taken for a whole one.
package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// connectShare is the part of the timeout that reaching the cluster may take: 5 s of the usual 30 s.
	connectShare = 6
	// leastConnectTime keeps a short timeout from leaving too little for TLS and SASL.
	leastConnectTime = 2 * time.Second
	// metadataMinAge lets the client ask for metadata again soon after a leader has changed.
	metadataMinAge = 100 * time.Millisecond
)

// A Client is a connection to a cluster.
type Client struct {
	// Timeout is how long a command waits for the cluster.
	Timeout time.Duration

	options []kgo.Opt
	kafka   *kgo.Client
	admin   *kadm.Client
	// advertised are the addresses that the brokers had when the client connected.
	advertised []string
}

// Connect returns a Client once a broker has answered at the address that it advertises. It tries each address only once,
// so that a wrong one or a wrong password is reported at once. The caller must call Close.
func Connect(ctx context.Context, connection *Connection, timeout time.Duration) (*Client, error) {
	security, err := connection.Security()
	if err != nil {
		return nil, err
	}
	c := &Client{Timeout: timeout, options: security}
	c.options = append(c.options, kgo.SeedBrokers(connection.Brokers...), kgo.ClientID("yarder"), kgo.MetadataMinAge(metadataMinAge))
	c.kafka, err = c.NewClient()
	if err != nil {
		return nil, err
	}
	if err := c.reach(ctx, connection.Brokers); err != nil {
		c.Close()
		return nil, err
	}
	c.admin = kadm.NewClient(c.kafka)
	c.admin.SetTimeoutMillis(int32(min(timeout, time.Hour).Milliseconds()))
	return c, nil
}

// NewClient returns another client of the same cluster, such as a producer. The caller must close it.
func (c *Client) NewClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.options, options)...)
}

// Close ends the connection.
func (c *Client) Close() { c.kafka.Close() }

func (c *Client) connectLimit() time.Duration {
	return min(c.Timeout, max(c.Timeout/connectShare, leastConnectTime))
}

func (c *Client) reach(ctx context.Context, addresses []string) error {
	limit := c.connectLimit()
	seeds := map[string]*kgo.Broker{}
	for i, seed := range c.kafka.SeedBrokers() {
		seeds[addresses[i]] = seed
	}
	seed, metadata, err := firstToAnswer(ctx, seeds, limit)
	if err != nil {
		return fmt.Errorf("cannot use %w", err)
	}
	// The cluster's other brokers are known from that one, and a seed that is down would only delay each request.
	if err := c.kafka.UpdateSeedBrokers(seed); err != nil {
		return err
	}
	c.options = append(c.options, kgo.SeedBrokers(seed))

	advertised := map[string]*kgo.Broker{}
	for _, broker := range metadata.Brokers {
		advertised[net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))] = c.kafka.Broker(int(broker.NodeID))
	}
	if _, _, err := firstToAnswer(ctx, advertised, limit); err != nil {
		return fmt.Errorf("%s answers, but the addresses that it gives to clients do not; "+
			"check the brokers' --advertise, or Kafka's advertised.listeners:\n%w", seed, err)
	}
	c.advertised = slices.Sorted(maps.Keys(advertised))
	return nil
}

// firstToAnswer asks all brokers at once for the cluster's members.
func firstToAnswer(ctx context.Context, brokers map[string]*kgo.Broker, limit time.Duration) (string, *kmsg.MetadataResponse, error) {
	if len(brokers) == 0 {
		return "", nil, errors.New("it names no broker, and may still be starting")
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	type answer struct {
		address  string
		response kmsg.Response
		err      error
	}
	answers := make(chan answer, len(brokers))
	for address, broker := range brokers {
		go func() {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{} // A nil list would ask for every topic.
			response, err := broker.Request(ctx, request)
			answers <- answer{address, response, err}
		}()
	}

	failures := map[string]error{}
	for range brokers {
		a := <-answers
		if a.err == nil {
			return a.address, a.response.(*kmsg.MetadataResponse), nil
		}
		failures[a.address] = a.err
	}
	var errs []error
	for _, address := range slices.Sorted(maps.Keys(failures)) {
		errs = append(errs, fmt.Errorf("%s: %w", address, explainConnection(failures[address], limit)))
	}
	return "", nil, errors.Join(errs...)
}

func (c *Client) usesTLS() bool {
	config, _ := c.kafka.OptValue(kgo.DialTLSConfig).(*tls.Config)
	return config != nil
}
