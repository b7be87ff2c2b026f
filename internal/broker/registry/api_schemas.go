package registry

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// These bound one answer of GET /schemas. Confluent's registry cuts it off at the same number.
const (
	maxListedSchemas = 1000
	maxListedBytes   = 32 << 20
)

// versionsOfSchema returns the versions that have the schema in the path, as far as the client may read them. There is at least one.
func (c *call) versionsOfSchema() (versions []catalog.SubjectVersion, err error) {
	if _, err := subjectName(strings.TrimPrefix(c.query.Get("subject"), everyContext)); err != nil {
		return nil, err
	}
	name := c.r.PathValue("guid")
	if name != "" {
		versions, err = c.Catalog.VersionsOfDigest(c.ctx, digestOf(name))
	} else {
		name = c.r.PathValue("id")
		id, parseErr := strconv.ParseInt(name, 10, 32)
		if parseErr != nil {
			return nil, refuseWithStatus(http.StatusNotFound)
		}
		versions, err = c.Catalog.VersionsOfSchema(c.ctx, int(id))
	}
	if err != nil {
		return nil, err
	}
	if len(versions) == 0 {
		return nil, refuse(codeSchemaNotFound, "Schema %.40s not found", name)
	}

	versions = c.visible(versions)
	if len(versions) == 0 {
		c.warn("denied", "principal", c.client.Principal, "schema", name)
		return nil, refuse(codeForbidden, "No ACL allows this user to DESCRIBE a subject that has schema %s.", name)
	}
	return versions, nil
}

// describeSchema names a version of the subject in the query if it can, and otherwise any that has the schema.
func (c *call) describeSchema() (*schemaAnswer, error) {
	versions, err := c.versionsOfSchema()
	if err != nil {
		return nil, err
	}
	wanted := strings.TrimPrefix(c.query.Get("subject"), defaultContext)
	chosen := versions[0]
	for _, v := range versions {
		if v.Subject == wanted || (chosen.Deleted && chosen.Subject != wanted) {
			chosen = v
		}
	}
	return c.describeVersion(chosen)
}

func (c *call) getSchema() (any, error) {
	answer, err := c.describeSchema()
	if err == nil && c.flag("fetchMaxId") {
		answer.MaxID, err = c.Catalog.LastSchemaID(c.ctx)
	}
	return answer, err
}

func (c *call) getSchemaText() (any, error) {
	answer, err := c.describeSchema()
	if err != nil {
		return nil, err
	}
	return bareSchema(answer.Schema), nil
}

func (c *call) listSubjectsOfSchema() (any, error) {
	versions, err := c.versionsOfSchema()
	if err != nil {
		return nil, err
	}
	return page(c, subjectsOf(c.shownVersions(versions)))
}

func (c *call) listVersionsOfSchema() (any, error) {
	type subjectVersion struct {
		Subject string `json:"subject"`
		Version int    `json:"version"`
	}
	versions, err := c.versionsOfSchema()
	if err != nil {
		return nil, err
	}
	var listed []subjectVersion
	for _, v := range c.shownVersions(versions) {
		listed = append(listed, subjectVersion{Subject: v.Subject, Version: v.Version})
	}
	return page(c, listed)
}

func (c *call) listIDsOfGUID() (any, error) {
	type contextID struct {
		Context string `json:"context"`
		ID      int    `json:"id"`
	}
	versions, err := c.versionsOfSchema()
	if err != nil {
		return nil, err
	}
	var listed []contextID
	for _, v := range versions {
		listed = append(listed, contextID{Context: ".", ID: v.ID})
	}
	return slices.Compact(listed), nil
}

func (c *call) listSchemas() (any, error) {
	if err := c.refuseParameters("ruleType", "resourceType", "associationType", "lifecycle"); err != nil {
		return nil, err
	}
	versions, err := c.versionsWithPrefix()
	if err != nil {
		return nil, err
	}
	versions = c.shownVersions(versions)
	if c.flag("latestOnly") {
		versions = latestOfEach(versions)
	}
	versions, err = page(c, versions)
	if err != nil {
		return nil, err
	}

	listed := []json.RawMessage{}
	size := 0
	for _, v := range versions[:min(len(versions), maxListedSchemas)] {
		answer, err := c.describeVersion(v)
		if err != nil {
			return nil, err
		}
		encoded := toJSON(answer)
		size += len(encoded)
		if size > maxListedBytes {
			return nil, refuse(codeTooLarge, "These schemas have more than %d bytes. Ask for fewer, with offset and limit.", maxListedBytes)
		}
		listed = append(listed, json.RawMessage(encoded))
	}
	return listed, nil
}

// latestOfEach takes versions in the order of their subjects.
func latestOfEach(versions []catalog.SubjectVersion) (latest []catalog.SubjectVersion) {
	for i, v := range versions {
		if i == len(versions)-1 || versions[i+1].Subject != v.Subject {
			latest = append(latest, v)
		}
	}
	return latest
}
