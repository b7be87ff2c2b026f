package registry

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// requestTimeout bounds the receiving of a request together with the work on it, and then again the sending of its answer.
	requestTimeout = 30 * time.Second
	// maxBodyBytes has room for the longest schema with JSON's escapes, and maxBufferedBytes bounds all bodies together.
	maxBodyBytes     = 4 << 20
	maxBufferedBytes = 64 << 20
	// maxUnsentBytes bounds the answers that wait for slow clients, other than small ones.
	maxUnsentBytes   = 128 << 20
	smallAnswerBytes = 64 << 10
	// maxRunning bounds the GET requests that are worked on at once, and separately the others.
	maxRunning = 4
)

// Options are what a registry is made of.
type Options struct {
	Catalog   Catalog
	ClusterID string
	// ReadOnly refuses every change, and shows that as the mode.
	ReadOnly bool

	Users Users
	// Auth has clients sign in as the broker's users, and applies their ACLs.
	Auth bool
	// Exposed says that other machines reach the listener, and that the operator has not allowed them everything.
	Exposed bool
	// Hosts are the names that a browser which does not sign in may know the listener by, beside localhost and IP addresses.
	Hosts []string

	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A server is what all requests share.
type server struct {
	Options
	requests *prometheus.CounterVec
	// Requests that may compare schemas have slots of their own, so that consumers' requests for ids never wait for them.
	getSlots, otherSlots *semaphore.Weighted
	buffered, unsent     *semaphore.Weighted
	// logLimit keeps strangers, and a catalog that is down, from flooding the log.
	logLimit *rate.Limiter
}

// NewHandler returns the registry's REST API.
func NewHandler(options Options) http.Handler {
	s := &server{
		Options: options,
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "yarder_schema_registry_requests_total",
			Help: "Requests to the schema registry, by route and HTTP status.",
		}, []string{"route", "status"}),
		getSlots:   semaphore.NewWeighted(maxRunning),
		otherSlots: semaphore.NewWeighted(maxRunning),
		buffered:   semaphore.NewWeighted(maxBufferedBytes),
		unsent:     semaphore.NewWeighted(maxUnsentBytes),
		logLimit:   rate.NewLimiter(rate.Every(time.Second), 50),
	}
	options.Metrics.MustRegister(s.requests)

	mux := http.NewServeMux()
	paths := map[string]bool{}
	for _, r := range routes {
		mux.Handle(r.pattern, s.handler(r))
		_, path, _ := strings.Cut(r.pattern, " ")
		paths[path] = true
	}
	// The answers of ServeMux itself would not be JSON.
	for path := range paths {
		mux.Handle(path, s.handler(unserved(http.StatusMethodNotAllowed)))
	}
	mux.Handle("/", s.handler(unserved(http.StatusNotFound)))
	return withoutTrailingSlash(mux)
}

func withoutTrailingSlash(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A subject may end in a slash, but that one is escaped.
		if path := r.URL.EscapedPath(); len(path) > 1 && strings.HasSuffix(path, "/") {
			r = r.Clone(r.Context())
			r.URL.Path = strings.TrimSuffix(r.URL.Path, "/")
			r.URL.RawPath = strings.TrimSuffix(r.URL.RawPath, "/")
		}
		next.ServeHTTP(w, r)
	})
}

func (s *server) handler(route route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		// This also bounds the server's own reading of a body that is refused. It fails only on a connection that is closed.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(requestTimeout))
		c := &call{server: s, ctx: ctx, w: w, r: r.WithContext(ctx), query: r.URL.Query()}

		var answer any
		err := panics.Catch(func() (err error) {
			answer, err = c.serve(route)
			return err
		})
		status := c.respond(answer, err)
		s.requests.WithLabelValues(route.pattern, strconv.Itoa(status)).Inc()
	})
}

// serve reads no body and takes no slot for a client that lacks the route's right.
func (c *call) serve(route route) (answer any, err error) {
	if err := c.identify(); err != nil {
		return nil, err
	}
	c.name, err = subjectName(c.r.PathValue("subject"))
	if err != nil {
		return nil, err
	}
	if err := route.guard(c); err != nil {
		return nil, err
	}
	release, err := c.readBody()
	if err != nil {
		return nil, err
	}
	defer release()

	slots := c.otherSlots
	if c.r.Method == http.MethodGet {
		slots = c.getSlots
	}
	if err := slots.Acquire(c.ctx, 1); err != nil {
		return nil, err
	}
	defer slots.Release(1)

	for {
		// Each time that a handler must start over, another client's change has succeeded.
		answer, err = route.handle(c)
		if !errors.Is(err, catalog.ErrSubjectChanged) || c.ctx.Err() != nil {
			return answer, err
		}
	}
}

func (c *call) explain(err error) *apiError {
	if refusal := refusalOf(err); refusal != nil {
		return refusal
	}
	if !errors.Is(c.ctx.Err(), context.Canceled) {
		c.warn("a request to the schema registry failed", "cause", err)
	}
	return faultOf(c.ctx)
}

func (c *call) warn(message string, attributes ...any) {
	if c.logLimit.Allow() {
		c.Log.Warn(message, append([]any{"route", c.r.Pattern, "client", c.r.RemoteAddr}, attributes...)...)
	}
}

// A bareSchema is an answer that is sent as it is, and not as a JSON string.
type bareSchema string

// respond sends the answer, or the error if there is one, and returns the status.
func (c *call) respond(answer any, err error) (status int) {
	status = http.StatusOK
	if err != nil {
		failure := c.explain(err)
		answer = failure
		status = failure.status()
	}
	body, isBare := answer.(bareSchema)
	if !isBare {
		body = bareSchema(toJSON(answer))
	}

	if size := int64(len(body)); size > smallAnswerBytes {
		if !c.unsent.TryAcquire(size) {
			return c.respond(nil, refuse(http.StatusServiceUnavailable, "Too many large answers are still being sent. Try again."))
		}
		defer c.unsent.Release(size)
	}
	c.send(status, string(body))
	return status
}

// send ignores errors, since they only say that the client has gone.
func (c *call) send(status int, body string) {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(requestTimeout))
	c.w.Header().Set("Content-Type", c.acceptedType())
	if status == http.StatusUnauthorized {
		c.w.Header().Set("WWW-Authenticate", `Basic realm="Yarder", charset="UTF-8"`)
	}
	c.w.WriteHeader(status)
	_, _ = io.WriteString(c.w, body)
}

// toJSON takes only this package's own types, which always encode.
func toJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
}
