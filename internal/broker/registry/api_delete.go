package registry

import (
	"errors"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// deleteSubject answers with the versions that it has deleted. As in Confluent's registry, a permanent
// deletion also takes the subject's settings.
func (c *call) deleteSubject() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	permanent := c.flag("permanent")
	versions := s.Live()
	switch {
	case len(s.Versions) == 0:
		return nil, subjectNotFound(c.name)
	case !permanent && len(versions) == 0:
		return nil, refuse(codeSubjectSoftDeleted, "Subject '%s' was soft deleted. Set permanent=true to delete permanently", c.name)
	}
	if err := c.checkWritable(s); err != nil {
		return nil, err
	}
	if permanent {
		if len(versions) > 0 {
			return nil, refuse(codeSubjectNotSoftDeleted, "Subject '%s' was not deleted first before being permanently deleted", c.name)
		}
		versions = s.Versions
	}

	deletion := catalog.VersionDeletion{Permanent: permanent, Settings: permanent}
	for _, v := range versions {
		deletion.Versions = append(deletion.Versions, v.Version)
	}
	return deletion.Versions, c.delete(s, deletion)
}

// deleteVersion answers with the version's number.
func (c *call) deleteVersion() (any, error) {
	s, v, err := c.versionInPath(true)
	if err != nil {
		return nil, err
	}
	permanent := c.flag("permanent")
	if v.Deleted && !permanent {
		return nil, refuse(codeVersionSoftDeleted, "Subject '%s' Version %d was soft deleted. Set permanent=true to delete permanently",
			c.name, v.Version)
	}
	if err := c.checkWritable(s); err != nil {
		return nil, err
	}
	if !v.Deleted && permanent {
		return nil, refuse(codeVersionNotSoftDeleted, "Subject '%s' Version %d was not deleted first before being permanently deleted",
			c.name, v.Version)
	}

	isLast := permanent && len(s.Versions) == 1
	return v.Version, c.delete(s, catalog.VersionDeletion{Versions: []int{v.Version}, Permanent: permanent, Settings: isLast})
}

func (c *call) delete(s catalog.Subject, deletion catalog.VersionDeletion) error {
	err := c.Catalog.DeleteVersions(c.ctx, s, deletion)
	if errors.Is(err, catalog.ErrReferenced) {
		return refuse(codeReferenced, "One or more references exist to the schema of subject '%s', %v.", s.Name, err)
	}
	return err
}
