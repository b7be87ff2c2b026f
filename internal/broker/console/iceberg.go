package console

import (
	"errors"
	"net/http"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/tables/restcatalog"
	"github.com/yarder-project/yarder/internal/panics"
)

// icebergRoutes are those of the Iceberg REST catalog. They have the console's visitors and limits, and Iceberg's errors.
func icebergRoutes() (all []route) {
	for _, each := range restcatalog.Routes() {
		guarded := route{guard: recordReaders, handle: bounded(func(v *visit) error {
			return each.Serve(v.ctx, v.b.Iceberg, icebergVisitor{v}, v.w, v.r)
		})}
		all = append(all, route{each.Pattern, anybody, func(v *visit) error {
			if err := panics.Catch(func() error { return guarded.serve(v) }); err != nil {
				v.showIcebergError(err)
			}
			return nil
		}})
	}
	return all
}

// recordReaders tells a visitor who may see no record why, where an empty list of tables would not.
func recordReaders(v *visit) error {
	if err := readers(v); err != nil {
		return err
	}
	if v.restriction != "" {
		return refuse(http.StatusForbidden, "Tables are as private as records. %s", v.restriction)
	}
	return nil
}

func (v *visit) showIcebergError(err error) {
	refused, ok := errors.AsType[*restcatalog.Error](err)
	if !ok {
		explained := v.explain(err)
		refused = restcatalog.ErrorFor(explained.status, explained.message)
	}
	if refused.Code == http.StatusUnauthorized {
		v.w.Header().Add("WWW-Authenticate", `Basic realm="Yarder", charset="UTF-8"`)
		v.w.Header().Add("WWW-Authenticate", `Bearer realm="Yarder"`)
	}
	restcatalog.WriteError(v.w, refused)
}

type icebergVisitor struct{ v *visit }

func (i icebergVisitor) May(op kmsg.ACLOperation, resource auth.Resource) bool {
	return i.v.may(op, resource)
}

func (i icebergVisitor) Authorize(op kmsg.ACLOperation, resource auth.Resource) error {
	return i.v.authorize(op, resource)
}

func (i icebergVisitor) AuthorizeWrites() error {
	if !i.v.options.Writes {
		return refuse(http.StatusForbidden, "Tables can be dropped only if the broker is started with --console-writes.")
	}
	return nil
}
