package registry

import (
	"errors"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// versionsWithPrefix returns the versions of the subjects that the query chooses and the client may read.
func (c *call) versionsWithPrefix() ([]catalog.SubjectVersion, error) {
	prefix, err := subjectName(strings.TrimPrefix(c.query.Get("subjectPrefix"), everyContext))
	if err != nil {
		return nil, err
	}
	versions, err := c.Catalog.SubjectVersions(c.ctx)
	versions = slices.DeleteFunc(versions, func(v catalog.SubjectVersion) bool { return !strings.HasPrefix(v.Subject, prefix) })
	return c.visible(versions), err
}

// subjectsOf takes versions in the order of their subjects.
func subjectsOf(versions []catalog.SubjectVersion) (names []string) {
	for _, v := range versions {
		names = append(names, v.Subject)
	}
	return slices.Compact(names)
}

func (c *call) listSubjects() (any, error) {
	versions, err := c.versionsWithPrefix()
	if err != nil {
		return nil, err
	}
	if !c.flag("deletedOnly") {
		return page(c, subjectsOf(c.shownVersions(versions)))
	}

	isLive := map[string]bool{}
	for _, v := range versions {
		isLive[v.Subject] = isLive[v.Subject] || !v.Deleted
	}
	return page(c, slices.DeleteFunc(subjectsOf(versions), func(name string) bool { return isLive[name] }))
}

func (c *call) listVersions() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	deletedOnly := c.flag("deletedOnly")
	if len(s.Versions) == 0 || (len(c.shownVersions(s.Versions)) == 0 && !deletedOnly) {
		return nil, subjectNotFound(c.name)
	}

	var numbers []int
	for _, v := range s.Versions {
		switch {
		case v.Deleted && c.flag("deletedAsNegative"):
			numbers = append(numbers, -v.Version)
		case v.Deleted == deletedOnly, v.Deleted && c.flag("deleted"):
			numbers = append(numbers, v.Version)
		}
	}
	return page(c, numbers)
}

// versionInPath finds a soft-deleted version only by its number, and only with includeDeleted.
func (c *call) versionInPath(includeDeleted bool) (s catalog.Subject, v catalog.SubjectVersion, err error) {
	number, err := c.version()
	if err != nil {
		return s, v, err
	}
	s, err = c.subject()
	if err != nil {
		return s, v, err
	}
	versions := s.Live()
	if len(s.Versions) == 0 || (len(versions) == 0 && !includeDeleted) {
		return s, v, subjectNotFound(c.name)
	}
	if includeDeleted && number != schema.Latest {
		versions = s.Versions
	}
	v, found := findVersion(versions, number)
	if !found {
		return s, v, versionNotFound(number)
	}
	return s, v, nil
}

func (c *call) describeVersionInPath() (*schemaAnswer, error) {
	_, v, err := c.versionInPath(c.flag("deleted"))
	if err != nil {
		return nil, err
	}
	return c.describeVersion(v)
}

func (c *call) getVersion() (any, error) { return c.describeVersionInPath() }

func (c *call) getVersionText() (any, error) {
	answer, err := c.describeVersionInPath()
	if err != nil {
		return nil, err
	}
	return bareSchema(answer.Schema), nil
}

func (c *call) listReferrers() (any, error) {
	_, v, err := c.versionInPath(true)
	if err != nil {
		return nil, err
	}
	referrers, err := c.Catalog.Referrers(c.ctx, v.Subject, v.Version)
	if err != nil {
		return nil, err
	}
	var ids []int
	for _, referrer := range c.shownVersions(c.visible(referrers)) {
		ids = append(ids, referrer.ID)
	}
	return page(c, slices.Compact(ids))
}

func (c *call) lookUp() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	versions := c.shownVersions(s.Versions)
	if len(versions) == 0 {
		return nil, subjectNotFound(c.name)
	}
	p, err := c.readProposal(s)
	if errors.Is(err, errEmptySchema) {
		return nil, errSchemaNotFound
	}
	if err != nil {
		return nil, err
	}
	v, found, err := c.findMatch(p, versions)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errSchemaNotFound
	}
	return c.describeVersion(v)
}

// getLatestWithMetadata answers with the newest version that has every property in the query.
func (c *call) getLatestWithMetadata() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	versions := c.shownVersions(s.Versions)
	if len(versions) == 0 {
		return nil, subjectNotFound(c.name)
	}
	for _, v := range slices.Backward(versions) {
		stored, err := c.schemaOf(v)
		if err != nil {
			return nil, err
		}
		var m metadata
		if err := decodeStored(stored.Metadata, &m); err != nil {
			return nil, err
		}
		if m.hasProperties(c.query["key"], c.query["value"]) {
			return c.describeVersion(v)
		}
	}
	return nil, errSchemaNotFound
}
