package faultproxy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// An Op is the kind of an S3 request.
type Op string

// The requests of the S3 API that the proxy tells apart.
const (
	Put         Op = "PutObject"
	Get         Op = "GetObject"
	Head        Op = "HeadObject"
	Delete      Op = "DeleteObject"
	DeleteMany  Op = "DeleteObjects"
	List        Op = "ListObjects"
	Create      Op = "CreateMultipartUpload"
	Part        Op = "UploadPart"
	ListParts   Op = "ListParts"
	Complete    Op = "CompleteMultipartUpload"
	Abort       Op = "AbortMultipartUpload"
	ListUploads Op = "ListMultipartUploads"
)

// A Request describes what a client asked for.
type Request struct {
	Op          Op
	Bucket, Key string
	UploadID    string
	Part        int
	Size        int64
	VirtualHost bool
	Header      http.Header
}

// Describe says what a request to a store asks for.
func Describe(r *http.Request) Request {
	query := r.URL.Query()
	request := Request{UploadID: query.Get("uploadId"), Size: r.ContentLength, Header: r.Header.Clone()}
	request.Part, _ = strconv.Atoi(query.Get("partNumber"))

	// Tests of HTTP proxies reach this one as via.localhost, where "via" is no bucket.
	host := strings.TrimPrefix(r.Host, "via.")
	request.Bucket, _, request.VirtualHost = strings.Cut(host, ".localhost")
	if request.VirtualHost {
		request.Key = r.URL.Path[1:]
	} else {
		request.Bucket, request.Key, _ = strings.Cut(r.URL.Path[1:], "/")
	}

	var opByMethod map[string]Op
	switch {
	case request.UploadID != "":
		opByMethod = map[string]Op{"PUT": Part, "GET": ListParts, "POST": Complete, "DELETE": Abort}
	case query.Has("uploads"):
		opByMethod = map[string]Op{"POST": Create, "GET": ListUploads}
	case request.Key == "":
		opByMethod = map[string]Op{"GET": List, "POST": DeleteMany}
	default:
		opByMethod = map[string]Op{"PUT": Put, "GET": Get, "HEAD": Head, "DELETE": Delete}
	}
	request.Op = cmp.Or(otherCloudsOp(r), opByMethod[r.Method])

	// This is Google's name for an upload's id.
	if query.Has("upload_id") {
		request.UploadID = query.Get("upload_id")
	}
	return request
}

// otherCloudsOp gives the requests of Google's and Azure's uploads the names of their counterparts in S3.
// It returns "" for any other request.
func otherCloudsOp(r *http.Request) Op {
	query := r.URL.Query()
	switch {
	case query.Has("upload_id"):
		// Only the last request of one of Google's uploads states the object's size.
		if strings.HasSuffix(r.Header.Get("Content-Range"), "/*") {
			return Part
		}
		return Complete
	case query.Get("uploadType") == "resumable":
		return Create
	case query.Get("comp") == "block":
		return Part
	case query.Get("comp") == "blocklist" && r.Method == http.MethodPut:
		return Complete
	}
	return ""
}

// A Call is a request on its way through the faults.
type Call struct {
	Request
	HTTP   *http.Request
	Writer http.ResponseWriter

	proxy *Proxy
	rest  []*Fault
	// signAgain says that a fault has changed what the client signed.
	signAgain bool
}

// Next passes the call to the next fault, or to the store.
func (c *Call) Next() {
	if len(c.rest) == 0 {
		c.proxy.forward(c)
		return
	}
	next := *c
	next.rest = c.rest[1:]
	(*c.rest[0])(&next)
}

// A Reply is an answer that the client has not been given yet.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Fetch passes the call on and returns the answer. The store finishes its work
// even if the client goes away.
func (c *Call) Fetch() Reply {
	recorder := httptest.NewRecorder()
	next := *c
	next.Writer = recorder
	next.HTTP = c.HTTP.WithContext(context.WithoutCancel(c.HTTP.Context()))
	next.Next()
	return Reply{Status: recorder.Code, Header: recorder.Header(), Body: recorder.Body.Bytes()}
}

// Send answers the client.
func (c *Call) Send(r Reply) {
	// The request is read to its end, or the client may see a reset instead of the answer.
	_, _ = io.Copy(io.Discard, c.HTTP.Body)
	maps.Copy(c.Writer.Header(), r.Header)
	if c.Op != Head {
		c.Writer.Header().Set("Content-Length", strconv.Itoa(len(r.Body)))
	}
	c.Writer.WriteHeader(r.Status)
	_, _ = c.Writer.Write(r.Body) // the client may have gone
}

// Fail answers with an S3 error.
func (c *Call) Fail(status int, code, message string) {
	c.Send(Reply{Status: status, Body: errorBody(code, message)})
}

func errorBody(code, message string) []byte {
	return fmt.Appendf(nil, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

// Body reads the request's body, and leaves it to be read again.
func (c *Call) Body() []byte {
	data, err := io.ReadAll(c.HTTP.Body)
	if err != nil {
		Reset(c)
	}
	c.HTTP.Body = io.NopCloser(bytes.NewReader(data))
	return data
}

// Wait waits for until, and ends the call if the client or the proxy goes first.
// The client's going is noticed only after the body has been read.
func Wait[T any](c *Call, until <-chan T) {
	select {
	case <-until:
	case <-c.HTTP.Context().Done():
		Reset(c)
	case <-c.proxy.closed:
		Reset(c)
	}
}

// Sleep waits for d, as Wait does.
func (c *Call) Sleep(d time.Duration) { Wait(c, time.After(d)) }

// AbortUpload has the store abort the call's upload, behind the client's back.
func (c *Call) AbortUpload() {
	target := *c.proxy.upstream
	target.Path = "/" + c.Bucket + "/" + c.Key
	target.RawQuery = url.Values{"uploadId": {c.UploadID}}.Encode()
	request := &http.Request{Method: http.MethodDelete, URL: &target, Header: http.Header{}}
	sign(request)
	response, err := c.proxy.transport.RoundTrip(request)
	if err != nil {
		Reset(c)
	}
	_ = response.Body.Close()
}
