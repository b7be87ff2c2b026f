package warehouse

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	icebergcatalog "github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/panics"
)

// outsideTimeout bounds one call to another's catalog, with its sign-in.
const outsideTimeout = time.Minute

var errOutsideTimeout = fmt.Errorf("no answer within %s", outsideTimeout)

// An Outside is another's REST catalog. It only keeps the tables' metadata: their files are in the broker's bucket.
// It connects when it is first used, so a catalog that is down delays nothing but the tables.
type Outside struct {
	config    OutsideConfig
	files     *Files
	suspended func() error
	transport *outsideTransport

	mu sync.Mutex
	// current is nil before the first call, and after one has failed for a cause that signing in again may mend.
	current *connection
}

type connection struct {
	client *rest.Catalog
	// secret is the token or the client's secret.
	secret string
}

// NewOutside sends no request. Nothing is created or committed while suspended returns an error.
func NewOutside(config OutsideConfig, files *Files, suspended func() error) *Outside {
	return &Outside{config: config, files: files, suspended: suspended, transport: newOutsideTransport()}
}

// Close frees idle connections.
func (o *Outside) Close() { o.transport.CloseIdleConnections() }

// Load implements Catalog.
func (o *Outside) Load(ctx context.Context, name Name) (*Table, error) {
	return o.call(ctx, "load", name, func(ctx context.Context, client *rest.Catalog) (table.Metadata, string, error) {
		return stateOf(client.LoadTable(ctx, name.identifier()))
	})
}

// Create implements Catalog.
func (o *Outside) Create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (*Table, error) {
	if err := errors.Join(name.check(), o.suspended()); err != nil {
		return nil, fmt.Errorf("create the table %s: %w", name, err)
	}
	options := []icebergcatalog.CreateTableOpt{
		icebergcatalog.WithLocation(o.files.newTableLocation(name)),
		icebergcatalog.WithProperties(withDefaults(properties)),
	}
	return o.call(ctx, "create", name, func(ctx context.Context, client *rest.Catalog) (table.Metadata, string, error) {
		// Some catalogs take a table whose namespace they lack, and then do not list it. So the namespace comes first.
		// A refusal need not matter, since the broker may have the right to make tables and not namespaces.
		namespaceErr := client.CreateNamespace(ctx, table.Identifier{name.Namespace}, iceberg.Properties{})
		created, err := client.CreateTable(ctx, name.identifier(), schema, options...)
		if errors.Is(err, icebergcatalog.ErrNoSuchNamespace) && namespaceErr != nil {
			return nil, "", fmt.Errorf("create its namespace: %w", namespaceErr)
		}
		return stateOf(created, err)
	})
}

// Commit implements Catalog.
func (o *Outside) Commit(ctx context.Context, base *Table, required []table.Requirement, updates []table.Update) (*Table, error) {
	if err := o.suspended(); err != nil {
		return nil, fmt.Errorf("commit to the table %s: %w", base.Name, err)
	}
	// The specification has no null for the list.
	required = append([]table.Requirement{}, required...)
	return o.call(ctx, "commit to", base.Name, func(ctx context.Context, client *rest.Catalog) (table.Metadata, string, error) {
		return client.CommitTable(ctx, base.Name.identifier(), required, updates)
	})
}

func (n Name) identifier() table.Identifier { return table.Identifier{n.Namespace, n.Table} }

func stateOf(t *table.Table, err error) (table.Metadata, string, error) {
	if err != nil {
		return nil, "", err
	}
	return t.Metadata(), t.MetadataLocation(), nil
}

// A request returns a table's metadata, and the location of that.
type request func(context.Context, *rest.Catalog) (table.Metadata, string, error)

// call sends a request in a goroutine, since the client's request for an OAuth token heeds only a time limit of its own.
func (o *Outside) call(ctx context.Context, verb string, name Name, send request) (*Table, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, outsideTimeout, errOutsideTimeout)
	defer cancel()

	result := &Table{Name: name}
	done := make(chan error, 1)
	go func() { done <- panics.Catch(func() error { return o.send(ctx, send, result) }) }()

	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s the table %s in the catalog at %s: %w", verb, name, o.config.URL, err)
	}
	return result, nil
}

func (o *Outside) send(ctx context.Context, send request, result *Table) error {
	c, err := o.connect(ctx)
	if err != nil {
		return err
	}
	result.Metadata, result.MetadataLocation, err = send(ctx, c.client)
	switch {
	case errors.Is(err, icebergcatalog.ErrNoSuchTable):
		return fmt.Errorf("%w: %s", ErrNoSuchTable, c.describe(err))
	case errors.Is(err, rest.ErrCommitFailed), errors.Is(err, icebergcatalog.ErrTableAlreadyExists):
		return fmt.Errorf("%w: %s", ErrConflict, c.describe(err))
	case err != nil:
		o.disconnect(c)
		return errors.New(c.describe(err))
	}

	if _, err := o.files.TableKey(result.Metadata.Location()); err != nil {
		return fmt.Errorf("%w; the catalog must let the broker choose a table's location", err)
	}
	return nil
}

// connect holds no lock while it waits for the catalog. If two calls connect at once, the later connection is kept.
func (o *Outside) connect(ctx context.Context) (*connection, error) {
	o.mu.Lock()
	c := o.current
	o.mu.Unlock()
	if c != nil {
		return c, nil
	}

	options, secret, err := o.config.clientOptions()
	if err != nil {
		return nil, err
	}
	c = &connection{secret: secret}
	c.client, err = rest.NewCatalog(ctx, "yarder", o.config.URL, append(options, rest.WithCustomTransport(o.transport))...)
	if err != nil {
		return nil, fmt.Errorf("connect: %s", c.describe(err))
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	o.current = c
	return c, nil
}

// disconnect has the next call read the secret's file and the catalog's configuration again.
// The client needs no closing, since the transport is not its own.
func (o *Outside) disconnect(c *connection) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.current == c {
		o.current = nil
	}
}

// describe returns the text of an error without the secret, which a server may repeat in its refusal.
func (c *connection) describe(err error) string {
	text := err.Error()
	if c.secret != "" {
		text = strings.ReplaceAll(text, c.secret, "[secret]")
	}
	return fmt.Sprintf("%.1000s", text)
}
