package restcatalog

import (
	"net/http"
	"strconv"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// rowsPerQuery is how many names are read from the catalog at a time.
const rowsPerQuery = 1000

// afterEveryTable sorts after the name of every table, since a topic's name is ASCII.
const afterEveryTable = "\xff"

// scan visits the tables after the given one that the visitor may read, in order, until visit returns false.
// It keeps to one namespace, unless that is empty.
func (c *call) scan(namespace string, after catalog.IcebergName, visit func(catalog.IcebergName) bool) error {
	for {
		names, err := c.Catalog.IcebergTables(c.ctx, after, rowsPerQuery)
		if err != nil {
			return err
		}
		for _, name := range names {
			if namespace != "" && name.Namespace != namespace {
				return nil
			}
			if c.visitor.May(auth.Read, auth.Topic(warehouse.Name(name).Topic())) && !visit(name) {
				return nil
			}
			after = name
		}
		if len(names) < rowsPerQuery {
			return nil
		}
	}
}

// A page is one answer to a listing. Its token is the last name of the page before.
type page struct {
	after string
	// size is 0 for no limit.
	size  int
	names []string
	// next is nil on the last page.
	next *string
}

// newPage follows the specification, in which a client that sends no pageToken, not even an empty one, gets everything.
func (c *call) newPage() (*page, error) {
	query := c.r.URL.Query()
	p := &page{after: query.Get("pageToken")}
	if !query.Has("pageSize") {
		return p, nil
	}
	size, err := strconv.Atoi(query.Get("pageSize"))
	if err != nil || size < 1 {
		return nil, refuse(http.StatusBadRequest, "BadRequestException", "pageSize must be a number of at least 1.")
	}
	if query.Has("pageToken") {
		p.size = size
	}
	return p, nil
}

// add ignores a name that repeats the last, and reports whether the page had room.
func (p *page) add(name string) bool {
	count := len(p.names)
	switch {
	case count > 0 && p.names[count-1] == name:
		return true
	case count > 0 && count == p.size:
		p.next = &p.names[count-1]
		return false
	default:
		p.names = append(p.names, name)
		return true
	}
}

func (c *call) listNamespaces() error {
	p, err := c.newPage()
	if err != nil {
		return err
	}
	if parent := c.r.URL.Query().Get("parent"); parent != "" {
		// No namespace has others inside it.
		err = c.requireNamespace(parent)
	} else {
		after := catalog.IcebergName{Namespace: p.after, Table: afterEveryTable}
		err = c.scan("", after, func(name catalog.IcebergName) bool { return p.add(name.Namespace) })
	}
	if err != nil {
		return err
	}

	namespaces := [][]string{}
	for _, name := range p.names {
		namespaces = append(namespaces, []string{name})
	}
	return c.reply(map[string]any{"namespaces": namespaces, "next-page-token": p.next})
}

// requireNamespace fails unless a namespace has a table that the visitor may read.
func (c *call) requireNamespace(namespace string) error {
	found := false
	err := c.scan(namespace, catalog.IcebergName{Namespace: namespace}, func(catalog.IcebergName) bool {
		found = true
		return false
	})
	if err == nil && !found {
		return refuse(http.StatusNotFound, "NoSuchNamespaceException", "The namespace %.300q has no table that you may read.", namespace)
	}
	return err
}

func (c *call) showNamespace() error {
	namespace := c.r.PathValue("namespace")
	if err := c.requireNamespace(namespace); err != nil {
		return err
	}
	return c.reply(map[string]any{"namespace": []string{namespace}, "properties": struct{}{}})
}

func (c *call) checkNamespace() error {
	if err := c.requireNamespace(c.r.PathValue("namespace")); err != nil {
		return err
	}
	return c.replyEmpty()
}

type identifier struct {
	Namespace []string `json:"namespace"`
	Name      string   `json:"name"`
}

func (c *call) listTables() error {
	namespace := c.r.PathValue("namespace")
	p, err := c.newPage()
	if err != nil {
		return err
	}
	after := catalog.IcebergName{Namespace: namespace, Table: p.after}
	err = c.scan(namespace, after, func(name catalog.IcebergName) bool { return p.add(name.Table) })
	if err == nil && len(p.names) == 0 {
		err = c.requireNamespace(namespace)
	}
	if err != nil {
		return err
	}

	identifiers := []identifier{}
	for _, name := range p.names {
		identifiers = append(identifiers, identifier{Namespace: []string{namespace}, Name: name})
	}
	return c.reply(map[string]any{"identifiers": identifiers, "next-page-token": p.next})
}
