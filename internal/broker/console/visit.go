package console

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/panics"
)

// A visit is one request on its way to its response. The handlers of the routes are its methods.
type visit struct {
	*Console
	visitor
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context
	// b is nil until the broker serves.
	b *Broker
	// gaps say which parts of the page could not be read.
	gaps []string
}

//go:embed pages
var pageFiles embed.FS

func mustParse(name string) monitor.Template {
	return monitor.MustParse(pageFiles, "pages/parts.html", "pages/"+name+".html")
}

var errorTemplate = mustParse("error")

// sections are the links at the top of each page. A page belongs to the one whose word is in the pattern of its route.
var sections = []struct{ text, url, word string }{
	{"Overview", "/", "{$}"},
	{"Topics", "/topics", "topic"},
	{"Groups", "/groups", "group"},
	{"Transactions", "/transactions", "transactions"},
	{"Tables", "/tables", "/tables"},
	{"Schemas", "/schemas", "schema"},
	{"Cost", "/cost", "cost"},
}

// show sends a page.
func (v *visit) show(template monitor.Template, title string, content any) error {
	v.showWithStatus(http.StatusOK, template, title, content)
	return nil
}

func (v *visit) showWithStatus(status int, template monitor.Template, title string, content any) {
	page := monitor.Page{Title: title, Program: "broker", Problems: slices.Concat(v.problems(), v.gaps), Content: content}
	if v.signedIn {
		page.User = v.client.Principal
	}
	for _, section := range sections {
		link := monitor.Link{Text: section.text, URL: section.url, Current: strings.Contains(v.r.Pattern, section.word)}
		page.Nav = append(page.Nav, link)
	}
	if current := v.r.Pattern == "GET /migrations"; current || v.linksToMigrations() {
		page.Nav = append(page.Nav, monitor.Link{Text: "Migrations", URL: "/migrations", Current: current})
	}
	template.Write(v.w, status, page)
}

// problems returns what is amiss with the broker, if the visitor may know.
func (v *visit) problems() []string {
	if !v.mayDescribeCluster() {
		return nil
	}
	s := v.status(v.b)
	problems := s.problems()
	for _, name := range slices.Sorted(maps.Keys(s.Jobs)) {
		if failure := s.Jobs[name].Error; failure != "" {
			problems = append(problems, fmt.Sprintf("the %s job fails: %s", name, failure))
		}
	}
	return problems
}

// noteGap has the page say that a part of it is missing, unless err is nil. It reports whether that is so.
func (v *visit) noteGap(what string, err error) bool {
	if err != nil {
		v.gaps = append(v.gaps, "Cannot read "+what+": "+v.cause(err))
	}
	return err != nil
}

// cause returns the text of a failure, which may name hosts and objects, to those who may see /status.
func (v *visit) cause(err error) string {
	if v.mayDescribeCluster() {
		return err.Error()
	}
	return "the catalog or the store has failed"
}

// A refusal is an error whose message is meant for the visitor.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

var (
	errStarting = refuse(http.StatusServiceUnavailable, "The broker is starting.")
	errBusy     = refuse(http.StatusServiceUnavailable, "The console is busy. Try again in a moment.")
)

// explain turns any error into a refusal.
func (v *visit) explain(err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	if _, ok := errors.AsType[*panics.PanicError](err); ok {
		v.log.Error("a page of the console has panicked", "route", v.r.Pattern, "cause", err)
		return &refusal{status: http.StatusInternalServerError, message: "The page has a bug. The broker's log has the details."}
	}
	return &refusal{status: http.StatusServiceUnavailable, message: "The request has failed: " + v.cause(err)}
}

func (v *visit) showError(err error) {
	refused := v.explain(err)
	if refused.status == http.StatusUnauthorized {
		v.w.Header().Add("WWW-Authenticate", `Basic realm="Yarder", charset="UTF-8"`)
		v.w.Header().Add("WWW-Authenticate", `Bearer realm="Yarder"`)
	}

	title := http.StatusText(refused.status)
	isBrowser := strings.Contains(v.r.Header.Get("Accept"), "text/html")
	if !isBrowser {
		http.Error(v.w, refused.message, refused.status)
		return
	}
	v.showWithStatus(refused.status, errorTemplate, title, struct{ Title, Message string }{title, refused.message})
}
