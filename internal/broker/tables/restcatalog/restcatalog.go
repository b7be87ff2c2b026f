// Package restcatalog serves the built-in Iceberg catalog by Iceberg's REST API, at /iceberg on the broker's HTTP listener.
//
// Engines may read tables and may not change them, since only the broker knows which offsets a commit covers.
// The one write is the drop of a table that no topic writes to.
//
// The invariant is that a table, and its name, is shown only to those who may read its topic. Its metadata has the bounds
// of its columns, which are as private as records. The listener says who the visitor is; this package never sees a password.
package restcatalog

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// Path is where the catalog is on the listener.
const Path = "/iceberg"

// Catalog is what a Server needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	IcebergTables(ctx context.Context, after catalog.IcebergName, limit int) ([]catalog.IcebergName, error)
	IcebergMetadata(ctx context.Context, name catalog.IcebergName) (string, error)
	DropIcebergTable(ctx context.Context, drop catalog.IcebergDrop) error
}

// A Server is a broker's tables.
type Server struct {
	Catalog Catalog
	Files   *warehouse.Files
	// Outside is the URL of the catalog that has the tables, if that is not the built-in one.
	Outside string
	// Past says that the tables are served as they were at an earlier time.
	Past bool
}

// A Visitor is who has sent a request.
type Visitor interface {
	May(op kmsg.ACLOperation, resource auth.Resource) bool
	// Authorize is May with an error for the visitor.
	Authorize(op kmsg.ACLOperation, resource auth.Resource) error
	// AuthorizeWrites fails unless the listener lets visitors change things.
	AuthorizeWrites() error
}

// A Route is one kind of request.
type Route struct {
	// Pattern is as http.ServeMux takes it.
	Pattern string
	handle  func(*call) error
}

const (
	namespacesPath = Path + "/v1/namespaces"
	namespacePath  = namespacesPath + "/{namespace}"
	tablePath      = namespacePath + "/tables/{table}"
)

// Routes returns every route.
func Routes() []Route {
	return []Route{
		{"GET " + Path + "/v1/config", (*call).showConfig},
		{"GET " + namespacesPath, (*call).listNamespaces},
		{"GET " + namespacePath, (*call).showNamespace},
		{"HEAD " + namespacePath, (*call).checkNamespace},
		{"GET " + namespacePath + "/tables", (*call).listTables},
		{"GET " + tablePath, (*call).showTable},
		{"HEAD " + tablePath, (*call).checkTable},
		{"DELETE " + tablePath, (*call).dropTable},
		{"POST " + tablePath + "/metrics", (*call).ignoreMetrics},

		{"POST " + Path + "/v1/oauth/tokens", (*call).refuseTokenRequest},
		{"GET " + Path + "/", (*call).refuseUnknownRoute},
		{"POST " + Path + "/", (*call).refuseWrite},
		{"DELETE " + Path + "/", (*call).refuseWrite},
	}
}

// A call is one request on its way to its response.
type call struct {
	*Server
	ctx     context.Context
	w       http.ResponseWriter
	r       *http.Request
	visitor Visitor
}

// Serve answers a request, or returns an error for WriteError. s is nil for a broker that has no tables.
func (route Route) Serve(ctx context.Context, s *Server, visitor Visitor, w http.ResponseWriter, r *http.Request) error {
	switch {
	case s == nil:
		return refuse(http.StatusNotFound, "NotFoundException", "A broker that serves a tiered bucket has no tables.")
	case s.Outside != "":
		return refuse(http.StatusNotFound, "NotFoundException", "This broker's tables are in the catalog at %s.", s.Outside)
	}
	return route.handle(&call{Server: s, ctx: ctx, w: w, r: r, visitor: visitor})
}

// showConfig lists the endpoints, from which clients learn not to ask for views or for the planning of scans.
func (c *call) showConfig() error {
	var endpoints []string
	for _, route := range Routes() {
		if strings.Contains(route.Pattern, namespacesPath) {
			endpoints = append(endpoints, strings.Replace(route.Pattern, Path+"/v1", "/v1/{prefix}", 1))
		}
	}
	// As defaults, they give way to the settings of a client that reaches the store by another address.
	return c.reply(map[string]any{"defaults": c.Files.Place().ClientConfig, "overrides": struct{}{}, "endpoints": endpoints})
}

func (c *call) refuseTokenRequest() error {
	return refuse(http.StatusNotFound, "NotFoundException",
		"This catalog issues no tokens. Use Basic authentication, or set oauth2-server-uri to the broker's OAuth issuer.")
}

func (c *call) refuseUnknownRoute() error {
	return refuse(http.StatusNotFound, "NotFoundException", "This Iceberg REST catalog has no such route. %s/v1/config lists them.", Path)
}

func (c *call) refuseWrite() error {
	return refuse(http.StatusForbidden, "ForbiddenException",
		"This catalog is read-only: the broker writes each table from its topic. Produce to the topic, or change its settings.")
}

func (c *call) reply(body any) error {
	writeJSON(c.w, http.StatusOK, body)
	return nil
}

func (c *call) replyEmpty() error {
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	// This fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(body)
}

// An Error is a refusal, in the specification's shape.
type Error struct {
	Message string `json:"message"`
	// Type is the name of the exception in Iceberg's Java library, which clients go by.
	Type string `json:"type"`
	Code int    `json:"code"`
}

func (e *Error) Error() string { return e.Message }

func refuse(status int, exception, format string, args ...any) error {
	return &Error{Message: fmt.Sprintf(format, args...), Type: exception, Code: status}
}

// ErrorFor returns the Error for a refusal of the listener's.
func ErrorFor(status int, message string) *Error {
	e := &Error{Message: message, Code: status}
	switch status {
	case http.StatusBadRequest:
		e.Type = "BadRequestException"
	case http.StatusUnauthorized:
		e.Type = "NotAuthorizedException"
	case http.StatusForbidden:
		e.Type = "ForbiddenException"
	case http.StatusServiceUnavailable:
		e.Type = "ServiceUnavailableException"
	default:
		e.Type = "ServiceFailureException"
	}
	return e
}

// WriteError sends a refusal.
func WriteError(w http.ResponseWriter, e *Error) {
	writeJSON(w, e.Code, map[string]*Error{"error": e})
}
