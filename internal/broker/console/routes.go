package console

import (
	"context"
	"errors"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// pageTimeout bounds the making of a page, and clientTimeout that together with receiving its form and sending it.
	pageTimeout   = 15 * time.Second
	clientTimeout = time.Minute
	maxFormBytes  = 4 << 20
)

// A route is one kind of request. Its guard runs first, and its handler checks the ACLs of what it shows or changes.
type route struct {
	pattern string
	guard   func(*visit) error
	handle  func(*visit) error
}

// routes is every route of the listener. The tests take it from Patterns, and try each as a stranger and as a user with no rights.
var routes = append([]route{
	{"GET /healthz", anybody, plain(monitor.ServeHealth)},
	{"GET /readyz", anybody, (*visit).showReadiness},
	{monitor.AssetPattern, anybody, plain(monitor.ServeAsset)},

	{"GET /metrics", clusterDescribers, (*visit).showMetrics},
	{"GET /status", clusterDescribers, (*visit).showStatus},

	{"GET /debug/pprof/{profile...}", profilers, plain(pprof.Index)},
	{"GET /debug/pprof/profile", profilers, plain(pprof.Profile)},
	{"GET /debug/pprof/trace", profilers, plain(pprof.Trace)},

	{"GET /{$}", (*visit).identify, bounded((*visit).showOverview)},
	{"GET /topics", readers, bounded((*visit).showTopics)},
	{"GET /topics/{topic}", readers, bounded((*visit).showTopic)},
	{"GET /topics/{topic}/settings", readers, bounded((*visit).showSettings)},
	{"GET /topics/{topic}/records", readers, bounded((*visit).showRecords)},
	{"GET /topics/{topic}/records/{partition}/{offset}", readers, bounded((*visit).showRecord)},
	{"GET /groups", readers, bounded((*visit).showGroups)},
	// A group's id is in the query, since it may be any bytes, and a browser would change a path such as "..".
	{"GET /group", readers, bounded((*visit).showGroup)},
	{"GET /transactions", readers, bounded((*visit).showTransactions)},
	{"GET /tables", readers, bounded((*visit).showTables)},
	{"GET /schemas", readers, bounded((*visit).showSchemas)},
	{"GET /schema", readers, bounded((*visit).showSchema)},
	{"GET /cost", readers, bounded((*visit).showCost)},
	{"GET /migrations", operators, bounded((*visit).showMigrations)},
	{"GET /migrations.json", operators, bounded((*visit).showMigrationsAsJSON)},

	{"GET /new-topic", writers, bounded((*visit).showTopicForm)},
	{"POST /new-topic", writers, bounded((*visit).createTopic)},
	{"GET /topics/{topic}/produce", writers, bounded((*visit).showProduceForm)},
	{"POST /topics/{topic}/produce", writers, bounded((*visit).produce)},
	{"POST /group/reset", writers, bounded((*visit).resetGroup)},
}, icebergRoutes()...)

// Patterns returns the pattern of every route, as http.ServeMux takes it.
func Patterns() (patterns []string) {
	for _, r := range routes {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}

func (c *Console) router() http.Handler {
	mux := http.NewServeMux()
	for _, each := range routes {
		mux.HandleFunc(each.pattern, func(w http.ResponseWriter, r *http.Request) {
			v := &visit{Console: c, w: w, r: r, ctx: r.Context(), b: c.broker.Load()}
			if err := panics.Catch(func() error { return each.serve(v) }); err != nil {
				v.showError(err)
			}
		})
	}
	// This refuses a form that a page of another origin has posted, to which a browser would add the visitor's password.
	return http.NewCrossOriginProtection().Handler(mux)
}

func (r route) serve(v *visit) error {
	if err := r.guard(v); err != nil {
		return err
	}
	return r.handle(v)
}

func anybody(*visit) error { return nil }

func clusterDescribers(v *visit) error {
	if err := v.identify(); err != nil {
		return err
	}
	return v.authorize(auth.Describe, auth.Cluster)
}

// profilers must be able to alter the cluster if they sign in, since a profile slows the broker down.
func profilers(v *visit) error {
	if err := v.identify(); err != nil {
		return err
	}
	switch {
	case !v.options.Pprof:
		return refuse(http.StatusNotFound, "Profiles are off. Start the broker with --http-pprof.")
	case v.options.Auth:
		return v.authorize(auth.Alter, auth.Cluster)
	default:
		return nil
	}
}

func readers(v *visit) error {
	if err := v.identify(); err != nil {
		return err
	}
	if v.b == nil {
		return errStarting
	}
	return nil
}

// operators may see what concerns the whole of a cluster that serves.
func operators(v *visit) error {
	if err := readers(v); err != nil {
		return err
	}
	return v.authorize(auth.Describe, auth.Cluster)
}

func writers(v *visit) error {
	if err := readers(v); err != nil {
		return err
	}
	switch {
	case !v.options.Writes:
		return refuse(http.StatusForbidden, "The console is read-only. Start the broker with --console-writes to change that.")
	case v.restriction != "":
		return refuse(http.StatusForbidden, "%s", v.restriction)
	default:
		return nil
	}
}

func plain(handler http.HandlerFunc) func(*visit) error {
	return func(v *visit) error {
		handler(v.w, v.r)
		return nil
	}
}

// bounded limits the time that a page may take, the size of its form, and how many pages are made at once.
func bounded(handle func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		// These fail only on a connection that is closed.
		connection := http.NewResponseController(v.w)
		_ = connection.SetReadDeadline(time.Now().Add(clientTimeout))
		_ = connection.SetWriteDeadline(time.Now().Add(clientTimeout))

		v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxFormBytes)
		if err := v.r.ParseForm(); err != nil {
			return refuse(http.StatusBadRequest, "The request cannot be read: %v.", err)
		}

		var cancel context.CancelFunc
		v.ctx, cancel = context.WithTimeoutCause(v.ctx, pageTimeout, errors.New("no answer within "+pageTimeout.String()))
		defer cancel()
		if v.pageSlots.Acquire(v.ctx, 1) != nil {
			return errBusy
		}
		defer v.pageSlots.Release(1)
		return handle(v)
	}
}

// showReadiness gives its reasons only to those who may see /status, since they name topics, hosts and objects.
func (v *visit) showReadiness() error {
	s := v.status(v.b)
	var lines []string
	switch {
	case clusterDescribers(v) == nil:
		lines = s.problems()
	case !s.Ready:
		lines = []string{"/status has the reason"}
	}
	monitor.WriteReadiness(v.w, s.Ready, lines)
	return nil
}

func (v *visit) showMetrics() error {
	monitor.Metrics(v.Registry).ServeHTTP(v.w, v.r)
	return nil
}

func (v *visit) showStatus() error {
	monitor.WriteJSON(v.w, v.status(v.b))
	return nil
}
