package broker

import (
	"fmt"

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
	return nil
}
