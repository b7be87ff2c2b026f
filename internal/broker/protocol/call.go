package protocol

import (
	"errors"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

const (
	minRequest = 8 // an API key, a version and a correlation id
	// maxOtherRequest bounds every request but Produce. Decoding can take a hundred times a request's size.
	maxOtherRequest = 4 << 20
)

// A call is one request on its way to its answer.
type call struct {
	*conn
	key         kmsg.Key
	version     int16
	correlation int32
	clientID    string
	flexible    bool
	size        int64 // of the request
	arrived     time.Time

	// finish does what is left to do, in the order of the connection, and returns the answer or nil for none.
	finish  func() (net.Buffers, error)
	release func() // frees the request's memory
	last    error  // ends the connection after the answer

	// These are set only by a Fetch.
	records *fetchAnswer
	pause   time.Duration // between its answer and the connection's next
}

// begin decodes a request. Only a Produce and SASL are set to work at once.
func (c *call) begin(data []byte) error {
	if err := c.checkAwake(); err != nil {
		return err
	} else if c.bare {
		return c.beginBare(data)
	}
	header := kbin.Reader{Src: data}
	c.key, c.version, c.correlation = kmsg.Key(header.Int16()), header.Int16(), header.Int32()
	api, known := apis[c.key]
	if supported := known && api.oldest <= c.version && c.version <= api.newest; !supported && c.key == kmsg.ApiVersions {
		c.version = 0
		c.later(func() (net.Buffers, error) { return c.encode(c.unsupportedVersion()), nil })
		return nil
	} else if !supported {
		return violated("version %d of API %d (%s) is not supported", c.version, c.key, c.key.Name())
	}
	signingIn := c.key == kmsg.SASLHandshake || c.key == kmsg.SASLAuthenticate
	if !c.known && !signingIn && c.key != kmsg.ApiVersions {
		return stranger{violated("a %s request came before SASL; the client needs security.protocol SASL_SSL or SASL_PLAINTEXT", c.key.Name())}
	}
	request := c.key.Request()
	request.SetVersion(c.version)
	if id := header.NullableString(); id != nil {
		c.clientID = *id
	}
	if c.flexible = request.IsFlexible(); c.flexible {
		skipTags(&header)
	}
	if !header.Ok() {
		return violated("a %s request has a malformed header", c.key.Name())
	}
	if c.key == kmsg.Produce {
		return c.produce(header.Src, int64(len(data)))
	}
	if len(data) > 64<<10 {
		c.decoding.Lock()
		defer c.decoding.Unlock()
	}
	if err := request.ReadFrom(header.Src); err != nil {
		return violated("a %s request of version %d is malformed: %w", c.key.Name(), c.version, err)
	}
	if signingIn { // the next request depends on it
		answer := api.serve(c, request)
		c.later(func() (net.Buffers, error) { return answer, nil })
		return nil
	}
	c.later(func() (net.Buffers, error) {
		if !slices.Contains(frequent, c.key) {
			_ = c.Follow(c.ctx, c.Cluster.FreshMetadata(c.ctx)) // what is in memory is the best there is
		}
		if err := c.checkAwake(); err != nil {
			return nil, err
		}
		return api.serve(c, request), nil
	})
	return nil
}

func (c *call) later(finish func() (net.Buffers, error)) {
	c.others.Add(1)
	c.finish = finish
}

func (c *call) end() {
	c.release()
	if c.records != nil {
		c.records.close()
	}
	c.sleep(c.pause)
	if c.key != kmsg.Produce {
		c.others.Done()
	}
}

// sleep returns after d, or once the client has left.
func (c *call) sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-c.left:
	}
}

func skipTags(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}

// header begins an answer, with room for its size.
func (c *call) header() []byte {
	header := kbin.AppendInt32(make([]byte, 4, 256), c.correlation)
	if c.flexible && c.key != kmsg.ApiVersions {
		header = append(header, 0)
	}
	return header
}

func (c *call) encode(response kmsg.Response) net.Buffers {
	response.SetVersion(c.version)
	return net.Buffers{response.AppendTo(c.header())}
}

// An alias is an error code that a client knows only from some version of an API on.
type alias struct {
	key  kmsg.Key
	code *kerr.Error
}

type older struct {
	before int16
	code   *kerr.Error
}

const everyVersion = 1<<15 - 1

var aliases = map[alias]older{
	{kmsg.Produce, kerr.KafkaStorageError}:            {4, kerr.NotLeaderForPartition},
	{kmsg.Fetch, kerr.KafkaStorageError}:              {6, kerr.NotLeaderForPartition},
	{kmsg.Produce, kerr.TransactionAbortable}:         {11, kerr.InvalidTxnState},
	{kmsg.TxnOffsetCommit, kerr.TransactionAbortable}: {4, kerr.InvalidTxnState},
	{kmsg.InitProducerID, kerr.ProducerFenced}:        {4, kerr.InvalidProducerEpoch},
	{kmsg.AddPartitionsToTxn, kerr.ProducerFenced}:    {2, kerr.InvalidProducerEpoch},
	{kmsg.AddOffsetsToTxn, kerr.ProducerFenced}:       {2, kerr.InvalidProducerEpoch},
	{kmsg.EndTxn, kerr.ProducerFenced}:                {2, kerr.InvalidProducerEpoch},
	{kmsg.OffsetCommit, kerr.GroupIDNotFound}:         {9, kerr.IllegalGeneration},
	{kmsg.TxnOffsetCommit, kerr.GroupIDNotFound}:      {everyVersion, kerr.IllegalGeneration},
}

// code returns what the client is told of err. A failure whose outcome is
// unknown gets the code that makes this API's clients try again.
func (c *call) code(err error) int16 {
	if err == nil {
		return 0
	}
	code := kafkaerr.CodeOf(err)
	if code == nil {
		if code = apis[c.key].unknown; c.key != kmsg.Produce && c.key != kmsg.Fetch && !errors.Is(err, catalog.ErrUnreachable) && !errors.Is(err, c.ctx.Err()) { // those are logged elsewhere
			c.Log.Error("a request failed", "api", c.key.Name(), "client", c.clientID, "cause", err)
		}
	}
	if old, ok := aliases[alias{c.key, code}]; ok && c.version < old.before {
		code = old.code
	}
	c.metrics.errors.WithLabelValues(c.key.Name(), code.Message).Inc()
	return code.Code
}

// explain returns err's code and its message.
func (c *call) explain(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	return c.code(err), new(message[:min(len(message), 1000)])
}

// doubt passes on the outcome of a change that may have moved partitions' offsets.
func (c *call) doubt(err error) error {
	if err != nil && kafkaerr.CodeOf(err) == nil && c.OwnLogs != nil {
		c.OwnLogs.InvalidateOffsets()
	}
	return err
}
