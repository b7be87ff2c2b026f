package console

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/monitor"
)

var (
	schemasTemplate = mustParse("schemas")
	schemaTemplate  = mustParse("schema")
)

type schemasPage struct {
	Search, Sort string
	Columns      map[string]column
	Rows         []subjectRow
	Pager        pager
	// Remote says that records' schemas come from another registry, whose subjects are not listed.
	Remote bool
}

type subjectRow struct {
	catalog.SubjectSummary
}

func (r subjectRow) URL() string { return subjectURL(r.Name, schema.Latest) }

func (r subjectRow) Time() time.Time { return time.UnixMilli(r.CreatedAt).UTC() }

var subjectNumbers = map[string]func(subjectRow) float64{
	"Versions":     func(r subjectRow) float64 { return float64(r.Versions) },
	"Changed, UTC": func(r subjectRow) float64 { return float64(r.CreatedAt) },
}

func (v *visit) showSchemas() error {
	summaries, err := v.b.Catalog.SubjectSummaries(v.ctx)
	if err != nil {
		return err
	}
	var rows []subjectRow
	isWanted := v.nameFilter()
	for _, summary := range summaries {
		if isWanted(summary.Name) && v.may(auth.Describe, registry.Resource(summary.Name)) {
			rows = append(rows, subjectRow{summary})
		}
	}
	page := schemasPage{Search: v.r.Form.Get("q"), Sort: v.r.Form.Get("sort"), Remote: v.b.RemoteSchemas}
	page.Columns = sortRows(v, rows, subjectNumbers)
	page.Rows, page.Pager = pageOf(v, "page", rows)
	return v.show(schemasTemplate, "Schemas", page)
}

type schemaPage struct {
	Subject    string
	Shown      versionRow
	Kind       schema.Kind
	Text       field
	References []referenceRow
	// Versions has the newest first.
	Versions []versionRow
	Pager    pager
}

type versionRow struct {
	catalog.SubjectVersion
}

func (r versionRow) URL() string { return subjectURL(r.Subject, r.Version) }

func (r versionRow) Time() time.Time { return time.UnixMilli(r.CreatedAt).UTC() }

type referenceRow struct {
	schema.Reference
}

func (r referenceRow) URL() string { return subjectURL(r.Subject, r.Version) }

func subjectURL(subject string, version int) string {
	query := url.Values{"subject": {subject}}
	if version != schema.Latest {
		query.Set("version", strconv.Itoa(version))
	}
	return "/schema?" + query.Encode()
}

func (v *visit) showSchema() error {
	name := v.r.Form.Get("subject")
	if err := v.authorize(auth.Describe, registry.Resource(name)); err != nil {
		return err
	}
	if v.restriction != "" {
		// A visitor who gets no records gets the subjects' names, as those of topics, and nothing of what is in them.
		return refuse(http.StatusForbidden, "%s", v.restriction)
	}
	subject, err := v.b.Catalog.Subject(v.ctx, name)
	if err != nil {
		return err
	}
	shown, err := chooseVersion(subject, v.r.Form.Get("version"))
	if err != nil {
		return err
	}
	stored, err := v.b.Catalog.SchemaOfVersion(v.ctx, name, shown.Version)
	if errors.Is(err, schema.ErrNotFound) {
		return refuse(http.StatusNotFound, "Version %d has just been deleted.", shown.Version)
	}
	if err != nil {
		return err
	}

	page := schemaPage{Subject: name, Shown: versionRow{shown}, Kind: stored.Kind, Text: newField([]byte(stored.Text), wholeBytes)}
	for _, reference := range stored.References {
		page.References = append(page.References, referenceRow{reference})
	}
	var versions []versionRow
	for _, version := range slices.Backward(subject.Versions) {
		versions = append(versions, versionRow{version})
	}
	page.Versions, page.Pager = pageOf(v, "page", versions)
	return v.show(schemaTemplate, monitor.Name(name), page)
}

// chooseVersion returns the version with a number. With none, it is the newest, and one that is not deleted if there is one.
func chooseVersion(subject catalog.Subject, number string) (catalog.SubjectVersion, error) {
	versions := subject.Versions
	if len(versions) == 0 {
		return catalog.SubjectVersion{}, refuse(http.StatusNotFound, "There is no subject called %s.", monitor.Name(subject.Name))
	}
	if number == "" {
		if live := subject.Live(); len(live) > 0 {
			versions = live
		}
		return versions[len(versions)-1], nil
	}
	for _, version := range versions {
		if strconv.Itoa(version.Version) == number {
			return version, nil
		}
	}
	return catalog.SubjectVersion{}, refuse(http.StatusNotFound, "The subject has no version %s.", monitor.Name(number))
}
