package monitor

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// A RequestClass is a group of requests that a store bills at one price.
type RequestClass int

// These are the classes. requestClasses is how many there are.
const (
	Write RequestClass = iota
	Read
	List
	Delete
	requestClasses
)

// String returns the name that --store-prices and the metrics use.
func (c RequestClass) String() string { return [...]string{"write", "read", "list", "delete"}[c] }

func classOf(op store.Op) RequestClass {
	switch op {
	case store.OpGet, store.OpHead:
		return Read
	case store.OpList, store.OpListUploads, store.OpProbe:
		return List
	case store.OpDelete, store.OpAbort:
		return Delete
	default:
		return Write
	}
}

// Prices are what a store charges, in dollars. The zero value is a store that costs nothing.
type Prices struct {
	// PerMillion is the price of a million requests, by RequestClass.
	PerMillion [requestClasses]float64
	// GiBMonth is the price of keeping one GiB for a month.
	GiBMonth float64
}

// listPrices are those of each cloud's standard storage class, in one of its cheaper regions in the United States.
var listPrices = map[string]Prices{
	"s3":    {PerMillion: [...]float64{Write: 5, Read: 0.4, List: 5, Delete: 0}, GiBMonth: 0.023},
	"gcs":   {PerMillion: [...]float64{Write: 5, Read: 0.4, List: 5, Delete: 0}, GiBMonth: 0.02},
	"azure": {PerMillion: [...]float64{Write: 5, Read: 0.4, List: 5, Delete: 0}, GiBMonth: 0.0208},
	"free":  {},
}

// DefaultPrices returns the list prices of the cloud whose API a store speaks. A directory is free.
func DefaultPrices(where location.Location) Prices {
	switch {
	case where.S3 != nil:
		return listPrices["s3"]
	case where.GCS != nil:
		return listPrices["gcs"]
	case where.Azure != nil:
		return listPrices["azure"]
	}
	return Prices{}
}

// With returns the prices as text changes them. The text is a list such as "s3,write=4.5,gib-month=0.021", read from
// left to right, in which a cloud's name or "free" sets every price.
func (p Prices) With(text string) (Prices, error) {
	if text == "" {
		return p, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if all, ok := listPrices[item]; ok {
			p = all
			continue
		}
		if err := p.set(item); err != nil {
			return Prices{}, err
		}
	}
	return p, nil
}

// set applies one NAME=DOLLARS.
func (p *Prices) set(item string) error {
	name, number, hasValue := strings.Cut(item, "=")
	if !hasValue {
		return fmt.Errorf("%q is neither a price such as write=5, nor one of s3, gcs, azure and free", item)
	}
	price := p.named(name)
	if price == nil {
		return fmt.Errorf("no price is called %q; there are write, read, list, delete and gib-month", name)
	}
	dollars, err := strconv.ParseFloat(number, 64)
	if err != nil || dollars < 0 || math.IsNaN(dollars) || math.IsInf(dollars, 0) {
		return fmt.Errorf("the price of %s must be a number of dollars, 0 or more, not %q", name, number)
	}
	*price = dollars
	return nil
}

// named returns the price that has a name, or nil.
func (p *Prices) named(name string) *float64 {
	if name == "gib-month" {
		return &p.GiBMonth
	}
	for class := range requestClasses {
		if class.String() == name {
			return &p.PerMillion[class]
		}
	}
	return nil
}

// OfRequests returns the cost of a number of requests.
func (p Prices) OfRequests(class RequestClass, requests int64) float64 {
	return p.PerMillion[class] * float64(requests) / 1e6
}

// OfMonth returns the cost of keeping a number of bytes for a month.
func (p Prices) OfMonth(bytes int64) float64 {
	return p.GiBMonth * float64(bytes) / (1 << 30)
}
