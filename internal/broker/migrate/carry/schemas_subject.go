package carry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// maxReferenceDepth ends a cycle of references that schema.Parse does not see, because it follows each name only once.
const maxReferenceDepth = 64

// copySubject applies what has changed in one subject, or in the registry's own configuration.
// Of the things that cannot be copied, it returns the first.
func (s *Schemas) copySubject(ctx context.Context, name string) error {
	if name == catalog.GlobalSubject {
		return s.copyConfig(ctx, name)
	}
	if err := registry.CheckForeignSubject(name); err != nil {
		return err
	}
	versionsErr := s.copyVersions(ctx, name)
	if versionsErr != nil && !isPermanent(versionsErr) {
		return versionsErr
	}
	configErr := s.copyConfig(ctx, name)
	if configErr != nil && !isPermanent(configErr) {
		return configErr
	}
	return cmp.Or(versionsErr, configErr)
}

// copyVersions goes from the newest version to the oldest, so that a client here never takes an old one for the latest.
func (s *Schemas) copyVersions(ctx context.Context, name string) error {
	isDeleted, err := s.remote.versions(ctx, name)
	if err != nil {
		return err
	}

	// A subject that is deleted permanently and made anew has the same numbers for other schemas. That has not happened
	// if one of the copied versions still has its id, and then the older ones need not be read again.
	isSameSubject := false
	var problem error
	for _, number := range slices.Backward(slices.Sorted(maps.Keys(isDeleted))) {
		copiedID, isCopied := s.copied[name].IDs[number]
		if isCopied && isSameSubject {
			continue
		}
		id, err := s.copyVersion(ctx, name, number, isDeleted[number], 0)
		switch {
		case err == nil:
			isSameSubject = isSameSubject || id == copiedID
		case errors.Is(err, schema.ErrNotFound):
			// It has been deleted permanently since it was listed.
		case isPermanent(err):
			problem = cmp.Or(problem, fmt.Errorf("version %d: %w", number, err))
		default:
			return err
		}
	}
	return cmp.Or(s.copyDeletions(ctx, name, isDeleted), problem)
}

// copyVersion copies a version and all that it refers to, unless that has been done before. It returns the version's id.
func (s *Schemas) copyVersion(ctx context.Context, name string, number int, isDeleted bool, depth int) (id int, err error) {
	found, err := s.remote.version(ctx, name, number)
	if err != nil {
		return 0, err
	}
	if copiedID, isCopied := s.copied[name].IDs[number]; isCopied && copiedID == found.ID() {
		return copiedID, nil
	}
	stored, err := found.Stored(ctx, s.remote)
	if err != nil {
		return 0, err
	}
	if err := s.reserve(ctx, stored.ID); err != nil {
		return 0, err
	}

	isHere, err := s.makeRoom(ctx, name, number, stored)
	if err != nil {
		return 0, err
	}
	if !isHere {
		referred, err := s.copyReferred(ctx, stored.References, depth)
		if err != nil {
			return 0, err
		}
		err = s.addVersion(ctx, name, catalog.NewVersion{Version: number, Schema: stored, Referred: referred, Deleted: isDeleted})
		if err != nil {
			return 0, err
		}
	}
	return stored.ID, s.record(ctx, name, func(c *catalog.CopiedSubject) { c.IDs[number] = stored.ID })
}

// makeRoom reports whether the subject has the version here already. If it has an earlier copy of that number,
// which the source has deleted permanently and replaced, that is deleted here too.
func (s *Schemas) makeRoom(ctx context.Context, name string, number int, wanted catalog.Schema) (isHere bool, err error) {
	subject, err := s.catalog.Subject(ctx, name)
	if err != nil {
		return false, err
	}
	if err := s.checkConflict(ctx, subject, number, wanted); err != nil {
		return false, err
	}
	here, isTaken := findVersion(subject, number)
	if !isTaken || here.ID == wanted.ID {
		return isTaken, nil
	}
	err = s.catalog.DeleteVersions(ctx, subject, catalog.VersionDeletion{Versions: []int{number}, Permanent: true})
	if errors.Is(err, catalog.ErrReferenced) {
		return false, fmt.Errorf("%w: the source has replaced it, and here another schema refers to the old one; delete that permanently", ErrConflict)
	}
	return false, err
}

// checkConflict fails if the schema's id is another schema's here, or if the version is one that was registered here.
func (s *Schemas) checkConflict(ctx context.Context, subject catalog.Subject, number int, wanted catalog.Schema) error {
	sameID, err := s.catalog.Schema(ctx, wanted.ID)
	switch {
	case errors.Is(err, schema.ErrNotFound):
	case err != nil:
		return err
	case sameID.Digest != wanted.Digest:
		return idConflict(wanted.ID)
	}

	here, isTaken := findVersion(subject, number)
	if isTaken && here.ID != wanted.ID && here.ID != s.copied[subject.Name].IDs[number] {
		return fmt.Errorf("%w: it has the id %d in the source and %d in Yarder, so records with the id %d cannot be read here; "+
			"delete Yarder's version permanently, and register schemas in only one of the two", ErrConflict, wanted.ID, here.ID, wanted.ID)
	}
	return nil
}

func idConflict(id int) error {
	return fmt.Errorf("%w: the id %d is another schema's in Yarder, so the source's records would be read with the wrong schema; "+
		"GET /schemas/ids/%d/versions?deleted=true lists the versions to delete permanently here", ErrConflict, id, id)
}

// copyReferred copies the versions that a schema refers to, and returns them as they are here.
func (s *Schemas) copyReferred(ctx context.Context, references []schema.Reference, depth int) (referred []catalog.SubjectVersion, err error) {
	for _, r := range references {
		v, err := s.copyReference(ctx, r, depth)
		if errors.Is(err, schema.ErrNotFound) {
			err = &schema.InvalidError{Err: errors.New("it has been deleted permanently")}
		}
		if err != nil {
			return nil, fmt.Errorf("it refers to version %d of %s: %w", r.Version, describeSubject(r.Subject), err)
		}
		referred = append(referred, v)
	}
	return referred, nil
}

func (s *Schemas) copyReference(ctx context.Context, r schema.Reference, depth int) (v catalog.SubjectVersion, err error) {
	if depth >= maxReferenceDepth {
		return v, &schema.InvalidError{Err: errors.New("the chain of references is too long")}
	}
	if err := registry.CheckForeignSubject(r.Subject); err != nil {
		return v, err
	}
	isDeleted, err := s.remote.versions(ctx, r.Subject)
	if err != nil {
		return v, err
	}
	id, err := s.copyVersion(ctx, r.Subject, r.Version, isDeleted[r.Version], depth+1)
	if err != nil {
		return v, err
	}
	subject, err := s.catalog.Subject(ctx, r.Subject)
	if err != nil {
		return v, err
	}
	v, isHere := findVersion(subject, r.Version)
	if !isHere || v.ID != id {
		return v, schema.ErrNotFound
	}
	return v, nil
}

func (s *Schemas) addVersion(ctx context.Context, name string, n catalog.NewVersion) error {
	subject, err := s.catalog.Subject(ctx, name)
	if err != nil {
		return err
	}
	// AddVersion would take a version that has been registered meanwhile for one that is to be undeleted.
	if _, isTaken := findVersion(subject, n.Version); isTaken {
		return catalog.ErrSubjectChanged
	}
	_, err = s.catalog.AddVersion(ctx, subject, n)
	if errors.Is(err, catalog.ErrSchemaIDTaken) {
		return idConflict(n.Schema.ID)
	}
	return err
}

// copyDeletions soft-deletes the copies of versions that the source has deleted in either way. Records may still name their ids.
func (s *Schemas) copyDeletions(ctx context.Context, name string, isDeleted map[int]bool) error {
	// A subject that has gone altogether stays as it is, since a registry that has lost its data looks the same.
	if len(isDeleted) == 0 {
		return nil
	}
	subject, err := s.catalog.Subject(ctx, name)
	if err != nil {
		return err
	}
	deletion := catalog.VersionDeletion{EvenIfReferenced: true}
	for _, v := range subject.Live() {
		deleted, isListed := isDeleted[v.Version]
		isCopy := s.copied[name].IDs[v.Version] == v.ID
		if isCopy && (deleted || !isListed) {
			deletion.Versions = append(deletion.Versions, v.Version)
		}
	}
	if len(deletion.Versions) == 0 {
		return nil
	}
	return s.catalog.DeleteVersions(ctx, subject, deletion)
}

// copyConfig replaces the configuration here only when it has changed in the source. The mode is not copied,
// since a source is often made read-only for the move.
func (s *Schemas) copyConfig(ctx context.Context, name string) error {
	config, unsupported, err := s.remote.config(ctx, name)
	if err != nil {
		return err
	}
	if config != s.copied[name].Config {
		subject, err := s.catalog.Subject(ctx, name)
		if err != nil {
			return err
		}
		if err := s.catalog.SetSubjectSettings(ctx, subject, catalog.SubjectSettings{Mode: subject.Own.Mode, Config: config}, false); err != nil {
			return err
		}
		if err := s.record(ctx, name, func(c *catalog.CopiedSubject) { c.Config = config }); err != nil {
			return err
		}
	}
	return unsupportedConfig(unsupported)
}

func unsupportedConfig(fields []string) error {
	if len(fields) == 0 {
		return nil
	}
	return &schema.InvalidError{Err: fmt.Errorf("its configuration sets %s, which Yarder does not support", strings.Join(fields, " and "))}
}

// record notes that something has been copied. After a crash before that, it is found here and noted then.
func (s *Schemas) record(ctx context.Context, name string, change func(*catalog.CopiedSubject)) error {
	updated := s.copied[name]
	updated.IDs = map[int]int{}
	maps.Copy(updated.IDs, s.copied[name].IDs)
	change(&updated)
	if err := s.catalog.SaveCopiedSubject(ctx, s.key, name, updated); err != nil {
		return err
	}
	s.copied[name] = updated
	return nil
}

func findVersion(subject catalog.Subject, number int) (v catalog.SubjectVersion, found bool) {
	i := slices.IndexFunc(subject.Versions, func(v catalog.SubjectVersion) bool { return v.Version == number })
	if i < 0 {
		return v, false
	}
	return subject.Versions[i], true
}
