package broker

import (
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/tables/restcatalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// openWarehouse sends no request, to the bucket or to a catalog. A broker of the past has no engine, and so can only read.
func (s *storage) openWarehouse() error {
	place, err := warehouse.PlaceOf(s.Store)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	files := warehouse.NewFiles(warehouse.FilesOptions{
		Place:     place,
		Bucket:    s.bucket,
		Engine:    s.engine,
		MayDelete: s.guard.MayDelete,
		Log:       s.log,
	})
	s.warehouse = &warehouse.Warehouse{Catalog: warehouse.NewBuiltIn(s.catalog, files), Files: files}
	if s.IcebergCatalog != nil {
		outside := warehouse.NewOutside(*s.IcebergCatalog, files, s.catalog.Suspended)
		s.onClose(outside.Close)
		s.warehouse.Catalog = outside
	}
	return nil
}

func (s *storage) restCatalog() *restcatalog.Server {
	server := &restcatalog.Server{Catalog: s.catalog, Files: s.warehouse.Files, Past: s.Attach != nil}
	if s.IcebergCatalog != nil {
		server.Outside = s.IcebergCatalog.URL
	}
	return server
}
