package faultproxy

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// Reset breaks the connection.
func Reset(*Call) { panic(http.ErrAbortHandler) }

// Status answers with an S3 error, and the store sees nothing.
func Status(status int, code string) Fault {
	return func(c *Call) { c.Fail(status, code, "from the fault proxy") }
}

// Delay holds a request for d.
func Delay(d time.Duration) Fault {
	return func(c *Call) {
		c.Sleep(d)
		c.Next()
	}
}

// NeverAnswer reads a request and says nothing.
func NeverAnswer(c *Call) {
	c.Body()
	Wait[struct{}](c, nil)
}

// LoseReply lets the store do the work, and breaks the connection before its answer.
func LoseReply(c *Call) {
	c.Fetch()
	Reset(c)
}

// ResetMidBody breaks the connection half-way through the request's body.
func ResetMidBody(c *Call) {
	_, _ = io.CopyN(io.Discard, c.HTTP.Body, c.Size/2) // it is broken either way
	Reset(c)
}

// CutShort breaks the connection half-way through the answer's body.
func CutShort(c *Call) {
	sendHalf(c)
	Reset(c)
}

// StallMidReply sends half of the answer's body, and then nothing.
func StallMidReply(c *Call) {
	sendHalf(c)
	Wait[struct{}](c, nil)
}

func sendHalf(c *Call) {
	reply := c.Fetch()
	maps.Copy(c.Writer.Header(), reply.Header)
	c.Writer.WriteHeader(reply.Status)
	c.flush(reply.Body[:len(reply.Body)/2])
}

func (c *Call) flush(data []byte) {
	_, _ = c.Writer.Write(data) // the client may have gone
	_ = http.NewResponseController(c.Writer).Flush()
}

// FlipRequestByte damages the request's body on its way to the store.
func FlipRequestByte(c *Call) {
	if data := c.Body(); len(data) > 0 {
		data[len(data)/2] ^= 1
		c.HTTP.Body = io.NopCloser(bytes.NewReader(data))
	}
	c.Next()
}

// Vanish has the store forget the call's upload, and then passes the call on.
func Vanish(c *Call) {
	c.AbortUpload()
	c.Next()
}

// A Gate holds calls until it is opened.
type Gate struct {
	// Reached is closed when the first call is held.
	Reached chan struct{}
	// Open lets every call through, now and later.
	Open func()

	reach func()
	open  chan struct{}
}

// NewGate returns a shut Gate.
func NewGate() *Gate {
	g := &Gate{Reached: make(chan struct{}), open: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.Reached) })
	g.Open = sync.OnceFunc(func() { close(g.open) })
	return g
}

// Hold is the Gate's Fault.
func (g *Gate) Hold(c *Call) {
	c.Body()
	g.reach()
	Wait(c, g.open)
	c.Next()
}
