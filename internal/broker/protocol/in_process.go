package protocol

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// This file serves callers inside the process, such as the console.

// inProcessClientID is the client id that logs and quotas know such a caller by.
const inProcessClientID = "yarder-console"

// Topics returns every topic that the broker knows of, sorted by name. It checks no ACL.
func (s *Server) Topics() []*topic.Topic { return s.topics.all() }

// Topic returns the topic with this name. It checks no ACL.
func (s *Server) Topic(name string) (*topic.Topic, error) { return s.topics.byName(name) }

// TopicOf returns a partition's topic, or nil if it has been deleted. It checks no ACL.
func (s *Server) TopicOf(id topic.Partition) *topic.Topic { return s.topics.byPartition(id) }

// Request serves one request as if client had sent it over a connection, so the same handler makes the same checks.
// It is for APIs that need neither a listener nor a session, such as CreateTopics, DescribeConfigs and Produce.
// If ctx ends first, the request may still take effect.
func (s *Server) Request(ctx context.Context, client auth.Client, request kmsg.Request) (kmsg.Response, error) {
	if s.draining.Err() != nil {
		return nil, errors.New("the broker is stopping")
	}
	key := kmsg.Key(request.Key())
	request.SetVersion(apis[key].maxVersion)
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(inProcessClientID))
	data := formatter.AppendRequest(nil, request, 0)[sizePrefix:]

	// The caller has signed its client in, so the request is held to the ACLs as one on a listener with SASL is.
	listener := &Listener{Mechanisms: auth.PasswordMechanisms}
	connection := &conn{Server: s, listener: listener, opened: time.Now(), closing: ctx.Done()}
	connection.client = client
	connection.authenticated = true
	c := &call{conn: connection, requestSize: int64(len(data)), releaseRequest: func() {}, arrived: time.Now()}

	var encoded net.Buffers
	done := make(chan error, 1)
	go func() {
		done <- panics.Catch(func() (err error) {
			if err := c.begin(data); err != nil {
				return err
			}
			defer c.end()
			encoded, err = c.finish()
			return err
		})
	}()

	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("%s was not answered in time, and may still take effect: %w", key.Name(), context.Cause(ctx))
	case err := <-done:
		if err != nil {
			return nil, err
		}
		return decodeResponse(request, bytes.Join(encoded, nil))
	}
}

// decodeResponse reverses call.encode.
func decodeResponse(request kmsg.Request, encoded []byte) (kmsg.Response, error) {
	header := kbin.Reader{Src: encoded[sizePrefix:]}
	header.Int32() // correlation_id
	if request.IsFlexible() {
		skipTaggedFields(&header)
	}
	response := request.ResponseKind()
	response.SetVersion(request.GetVersion())
	return response, response.ReadFrom(header.Src)
}
