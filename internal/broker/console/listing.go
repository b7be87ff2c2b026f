package console

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// This file searches, sorts and pages long lists, so that a browser gets only what it shows.

const rowsPerPage = 50

// A pager says which rows of a list are on the page, and leads to the others.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// pageOf returns the rows of the page that a parameter of the query names. A page past the end is the last one.
func pageOf[Row any](v *visit, parameter string, rows []Row) ([]Row, pager) {
	pages := max(1, (len(rows)+rowsPerPage-1)/rowsPerPage)
	page, _ := strconv.Atoi(v.r.Form.Get(parameter))
	page = min(max(page, 1), pages)

	start := (page - 1) * rowsPerPage
	end := min(start+rowsPerPage, len(rows))
	p := pager{First: start + 1, Last: end, Total: len(rows)}
	if page > 1 {
		p.Previous = v.urlWith(url.Values{parameter: {strconv.Itoa(page - 1)}})
	}
	if page < pages {
		p.Next = v.urlWith(url.Values{parameter: {strconv.Itoa(page + 1)}})
	}
	return rows[start:end], p
}

// urlWith returns the page's own address with some parameters changed. One without values is left out.
func (v *visit) urlWith(changes url.Values) string {
	query := v.r.URL.Query()
	maps.Copy(query, changes)
	return v.r.URL.EscapedPath() + "?" + query.Encode()
}

// nameFilter returns a test for the names that have the text of the search field in them, in any case.
func (v *visit) nameFilter() func(name string) bool {
	wanted := strings.ToLower(strings.TrimSpace(v.r.Form.Get("q")))
	return func(name string) bool { return strings.Contains(strings.ToLower(name), wanted) }
}

// A column is the heading of a column that a list can be sorted by.
type column struct {
	Text, URL string
	// Order is the value of aria-sort, or "" if the list is sorted by another column.
	Order string
}

// sortRows puts the largest first, if the query names one of the numbers. Otherwise the rows stay in the order of their names.
// It returns the heading of each number's column, and that of the names' under "Name".
func sortRows[Row any](v *visit, rows []Row, numbers map[string]func(Row) float64) map[string]column {
	chosen := v.r.Form.Get("sort")
	byName := column{Text: "Name", URL: v.urlWith(url.Values{"sort": nil, "page": nil})}
	if number, ok := numbers[chosen]; ok {
		slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(number(b), number(a)) })
	} else {
		byName.Order = "ascending"
	}

	columns := map[string]column{"Name": byName}
	for name := range numbers {
		heading := column{Text: name, URL: v.urlWith(url.Values{"sort": {name}, "page": nil})}
		if name == chosen {
			heading.Order = "descending"
		}
		columns[name] = heading
	}
	return columns
}
