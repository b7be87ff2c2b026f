package restcatalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// findTable returns the table in the path, and its metadata file. A visitor who lacks the right does not learn whether it exists.
func (c *call) findTable(op kmsg.ACLOperation) (name warehouse.Name, location string, err error) {
	name = warehouse.Name{Namespace: c.r.PathValue("namespace"), Table: c.r.PathValue("table")}
	if err := c.visitor.Authorize(op, auth.Topic(name.Topic())); err != nil {
		return name, "", err
	}
	location, err = c.Catalog.IcebergMetadata(c.ctx, catalog.IcebergName(name))
	if err == nil && location == "" {
		err = refuse(http.StatusNotFound, "NoSuchTableException", "There is no table %.600q.", name)
	}
	return name, location, err
}

func (c *call) showTable() error {
	name, location, err := c.findTable(auth.Read)
	if err != nil {
		return err
	}
	metadata, err := c.Files.Read(c.ctx, location)
	if errors.Is(err, warehouse.ErrElsewhere) {
		// Clients would repeat a request that got a 5xx, and this lasts.
		return refuse(http.StatusBadRequest, "BadRequestException", "The table %s cannot be served: %v.", name, err)
	}
	if err != nil {
		return err
	}
	if !json.Valid(metadata) {
		return fmt.Errorf("%s is damaged: it is not JSON", location)
	}
	// The store's address is among the catalog's defaults. Here it would override what the client has been told.
	return c.reply(map[string]any{"metadata-location": location, "metadata": json.RawMessage(metadata), "config": struct{}{}})
}

func (c *call) checkTable() error {
	if _, _, err := c.findTable(auth.Read); err != nil {
		return err
	}
	return c.replyEmpty()
}

// ignoreMetrics takes the report that Java's client sends after each scan.
func (c *call) ignoreMetrics() error { return c.checkTable() }

func (c *call) dropTable() error {
	if err := c.visitor.AuthorizeWrites(); err != nil {
		return err
	}
	name, location, err := c.findTable(auth.Delete)
	if err != nil {
		return err
	}
	if c.Past {
		return refuse(http.StatusForbidden, "ForbiddenException", "This broker serves the past, which cannot be changed.")
	}
	purged, err := c.directoryToPurge(location)
	if err != nil {
		return err
	}

	err = c.Catalog.DropIcebergTable(c.ctx, catalog.IcebergDrop{
		Name:             catalog.IcebergName(name),
		MetadataLocation: location,
		Topic:            name.Topic(),
		Purge:            purged,
	})
	switch {
	case errors.Is(err, catalog.ErrTableInUse):
		return refuse(http.StatusBadRequest, "BadRequestException",
			"The topic %s writes to this table. Set its %s to false first, or delete it.", name.Topic(), topic.TableEnable)
	case errors.Is(err, catalog.ErrTableChanged):
		return refuse(http.StatusConflict, "CommitFailedException", "The table has just been changed. Try again.")
	case err != nil:
		return err
	default:
		return c.replyEmpty()
	}
}

// directoryToPurge returns the key of the table's directory, or "" if its files are to stay.
func (c *call) directoryToPurge(metadataLocation string) (string, error) {
	requested := c.r.URL.Query().Get("purgeRequested")
	if requested == "" {
		return "", nil
	}
	purge, err := strconv.ParseBool(requested)
	if err != nil {
		return "", refuse(http.StatusBadRequest, "BadRequestException", "purgeRequested must be true or false.")
	}
	if !purge {
		return "", nil
	}

	directory := metadataLocation[:max(0, strings.LastIndex(metadataLocation, "/metadata/"))]
	key, err := c.Files.TableKey(directory)
	if err != nil {
		return "", refuse(http.StatusBadRequest, "BadRequestException",
			"The table's files are not in this broker's bucket, so it can only be dropped without a purge.")
	}
	return key, nil
}
