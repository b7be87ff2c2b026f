package console

import (
	"cmp"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// places say where bytes lie, the largest first.
type places struct {
	Rows  []place
	Bytes int64
}

type place struct {
	Name           string
	Objects, Bytes int64
}

func placesOf(usage []catalog.Usage) (all places) {
	for _, u := range usage {
		name := placeName(u)
		i := slices.IndexFunc(all.Rows, func(p place) bool { return p.Name == name })
		if i < 0 {
			i = len(all.Rows)
			all.Rows = append(all.Rows, place{Name: name})
		}
		all.Rows[i].Objects += u.Objects
		all.Rows[i].Bytes += u.Bytes
		all.Bytes += u.Bytes
	}
	slices.SortFunc(all.Rows, func(a, b place) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })
	return all
}

func placeName(u catalog.Usage) string {
	switch {
	case u.State == catalog.Garbage:
		return "Waiting to be deleted"
	case u.State == catalog.Local:
		return "WAL on the broker's disk"
	case u.State.AwaitsUpload():
		return "WAL in the catalog"
	case u.Kind == catalog.WAL:
		return "WAL in the bucket"
	case u.Kind == catalog.Pack:
		return "Packs in the bucket"
	case u.Kind == catalog.Segment:
		return "Segments in the bucket"
	case u.Kind == catalog.Adopted:
		return "Adopted segments, in the source's bucket"
	default:
		return "The catalog's journal"
	}
}
