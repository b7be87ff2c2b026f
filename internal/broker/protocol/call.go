package protocol

import (
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Requests above largeDecodeSize are decoded one at a time.
	largeDecodeSize = 64 << 10
	// responseCapacity is the size of the buffer that a response begins in.
	responseCapacity = 256
)

// A call is one request on its way to its response. The handlers of the APIs are its methods.
type call struct {
	*conn

	// These come from the request's header.
	key           kmsg.Key
	version       int16
	correlationID int32
	clientID      string
	// flexible says that this version of the API has compact lengths and tagged fields (KIP-482).
	flexible bool

	requestSize int64
	arrived     time.Time

	// finish is run by the responder when the call's turn comes. It returns the response, or nil if there is none.
	finish func() (net.Buffers, error)
	// releaseRequest returns the request's memory to its budget. It may be called more than once.
	releaseRequest func()
	// closeAfterResponse, if set, is the reason why no further request is read.
	closeAfterResponse error

	// records has the records of a Fetch response.
	records *recordSender
	// recompressedBytes counts the batches of a Produce that have been given buffers of their own.
	recompressedBytes int64

	// workBegan is when the request's work began, moved on by its waits. It is zero once that time has been charged.
	workBegan time.Time
	// throttle is for how long the client is over its quotas.
	throttle time.Duration
	// pauseBeforeNextRead is how long the reader waits after this call, and pauseAfterResponse how long the responder does.
	pauseBeforeNextRead, pauseAfterResponse time.Duration
}

// begin runs in the reader. It decodes a request and sets c.finish. An error closes the connection.
func (c *call) begin(data []byte) error {
	if err := c.checkNotPaused(); err != nil {
		return err
	}
	if c.rawSASL {
		return c.beginRawSASL(data)
	}

	header := kbin.Reader{Src: data}
	c.key = kmsg.Key(header.Int16())
	c.version = header.Int16()
	c.correlationID = header.Int32()

	api, known := apis[c.key]
	if !known || c.version < api.minVersion || c.version > api.maxVersion {
		return c.beginUnsupported()
	}
	if err := c.checkSignedIn(); err != nil {
		return err
	}

	request := c.key.Request()
	request.SetVersion(c.version)
	c.flexible = request.IsFlexible()
	c.clientID = stringOrEmpty(header.NullableString())
	if c.flexible {
		skipTaggedFields(&header)
	}
	if !header.Ok() {
		return protocolErrorf("a %s request has a malformed header", c.key.Name())
	}

	body := header.Src
	if c.key == kmsg.Produce {
		c.workBegan = time.Now()
		return c.beginProduce(body)
	}
	if err := c.decode(request, body); err != nil {
		return err
	}

	if c.key == kmsg.SASLHandshake || c.key == kmsg.SASLAuthenticate {
		return c.beginSASL(api, request)
	}
	c.finishInTurn(func() (net.Buffers, error) { return c.handle(api, request) })
	return nil
}

// beginUnsupported takes a request of an API or a version that this broker does not serve.
// Only ApiVersions can be answered then, in version 0, which every client can read.
func (c *call) beginUnsupported() error {
	if c.key != kmsg.ApiVersions {
		return protocolErrorf("version %d of API %d (%s) is not supported", c.version, c.key, c.key.Name())
	}

	if err := c.checkSignedIn(); err != nil {
		return err
	}

	c.version = 0
	c.finishInTurn(func() (net.Buffers, error) { return c.encode(c.unsupportedVersionResponse()), nil })
	return nil
}

func (c *call) decode(request kmsg.Request, body []byte) error {
	if c.requestSize > largeDecodeSize {
		c.largeDecodeMu.Lock()
		defer c.largeDecodeMu.Unlock()
	}

	if err := request.ReadFrom(body); err != nil {
		return protocolErrorf("a %s request of version %d is malformed: %w", c.key.Name(), c.version, err)
	}
	return nil
}

// finishInTurn leaves the rest of a request other than Produce to the responder.
func (c *call) finishInTurn(finish func() (net.Buffers, error)) {
	c.pendingNonProduce.Add(1)
	c.finish = finish
}

// handle runs an API's handler, in the responder.
func (c *call) handle(api api, request kmsg.Request) (net.Buffers, error) {
	if !api.skipsRefresh {
		// If the catalog cannot be reached, the caches are the best that there is.
		_ = c.ReloadIfChanged(c.ctx, c.Cluster.FreshMetadata(c.ctx))
	}
	if err := c.checkNotPaused(); err != nil {
		return nil, err
	}
	// The request may have been queued behind a long poll, for longer than the session lasted.
	if err := c.checkSession(); err != nil {
		return nil, err
	}
	c.workBegan = time.Now()
	return api.handle(c, request), nil
}

// end frees what a call holds, whether or not its response has been sent.
func (c *call) end() {
	c.releaseRequest()
	if c.records != nil {
		c.records.close()
	}
	c.sleep(c.pauseAfterResponse)
	if c.key != kmsg.Produce {
		c.pendingNonProduce.Done()
	}
}

// sleep returns after d, or as soon as the connection is closing.
func (c *call) sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-c.closing:
	}
}

// responseHeader begins a response. It leaves room for the size prefix, which conn.send fills in.
func (c *call) responseHeader() []byte {
	header := make([]byte, sizePrefix, responseCapacity)
	header = kbin.AppendInt32(header, c.correlationID)

	// The header of ApiVersions never has tagged fields, since the client reads it before it knows the broker's versions.
	if c.flexible && c.key != kmsg.ApiVersions {
		header = append(header, noTaggedFields)
	}
	return header
}

func (c *call) encode(response kmsg.Response) net.Buffers {
	response.SetVersion(c.version)
	throttle := c.throttleMillis()
	if throttled, ok := response.(kmsg.SetThrottleResponse); ok {
		throttled.SetThrottle(throttle)
	}
	return net.Buffers{response.AppendTo(c.responseHeader())}
}
