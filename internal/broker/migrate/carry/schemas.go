package carry

// Following another schema registry
//
// Confluent's API has no feed of changes, and reading one subject takes four requests. So each Copy visits only
//
//   - the subjects that it has not seen before,
//   - those that have a schema with a new id, since records may name that id already, and
//   - the next few in turn. That finds deletions, configurations, and old schemas that have been added to another subject.
//
// This file chooses the subjects, and schemas_subject.go copies one.

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

const (
	// subjectsInTurn is how many subjects a Copy visits with no reason to think that they have changed.
	subjectsInTurn = 20
	// maxNewIDs is how many new ids are looked up one by one. For more, every subject is visited.
	maxNewIDs = 1000
	// maxNamedProblems bounds the subjects that one error names.
	maxNamedProblems = 5
)

// A SchemaCatalog is what Schemas needs of a catalog.Catalog, which documents the methods.
type SchemaCatalog interface {
	registry.Catalog
	CopiedSubjects(ctx context.Context, registry string) (map[string]catalog.CopiedSubject, error)
	SaveCopiedSubject(ctx context.Context, registry, name string, subject catalog.CopiedSubject) error
	ReserveSchemaIDs(ctx context.Context, highest int) error
}

// Schemas copies another registry's schemas into the catalog, at the same ids and versions. It is not safe for concurrent use.
type Schemas struct {
	remote  *remote
	catalog SchemaCatalog
	// key names the registry in the catalog.
	key string

	// copied is the catalog's record, by subject.
	copied map[string]catalog.CopiedSubject
	// outcomes has each subject that has been visited, with what could not be copied of it, or nil.
	outcomes map[string]error
	// due are the subjects that are yet to be visited. They outlast a Copy that runs out of time.
	due map[string]bool
	// lastInTurn is the subject after which the turns go on.
	lastInTurn string
	// followedID is the highest id whose subjects have been made due, and reservedID the highest that the catalog has been told of.
	followedID, reservedID int
}

// NewSchemas sends the registry nothing yet. No error, here or later, repeats its password.
func NewSchemas(r migration.Registry, c SchemaCatalog) (*Schemas, error) {
	remote, err := newRemote(r)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256([]byte(remote.address))
	return &Schemas{remote: remote, catalog: c, key: string(key[:]), outcomes: map[string]error{}, due: map[string]bool{}}, nil
}

// Close ends the idle connections to the registry.
func (s *Schemas) Close() { s.remote.client.CloseIdleConnections() }

// Copy applies what has changed in the registry, and returns how many of its versions have been copied in all.
//
// A version that cannot be copied holds up only those that refer to it. Every Copy returns an error that names it, until that is mended.
func (s *Schemas) Copy(ctx context.Context) (count int, err error) {
	err = s.copyChanges(ctx)
	for _, subject := range s.copied {
		count += len(subject.IDs)
	}
	return count, errors.Join(err, s.problems())
}

// load goes on from where any broker has got to. The broker that cuts over is often not the one that has been copying,
// and producers would wait while it read every subject again.
func (s *Schemas) load(ctx context.Context) error {
	copied, err := s.catalog.CopiedSubjects(ctx, s.key)
	if err != nil {
		return err
	}
	s.copied = copied
	completeID := copied[catalog.GlobalSubject].CompleteID
	if completeID <= s.followedID {
		return nil
	}
	s.followedID = completeID
	for name := range copied {
		if _, isSeen := s.outcomes[name]; !isSeen {
			s.outcomes[name] = nil
		}
	}
	return nil
}

func (s *Schemas) copyChanges(ctx context.Context) error {
	if err := s.load(ctx); err != nil {
		return err
	}
	names, err := s.remote.subjects(ctx)
	if err != nil {
		return err
	}
	// Even a registry that is still empty will give out ids.
	if err := s.reserve(ctx, 1); err != nil {
		return err
	}
	if err := s.chooseByNewIDs(ctx, names); err != nil {
		return err
	}
	s.chooseUnseen(names)

	// These go first, since a cut-over may be waiting for them.
	if err := s.visitDue(ctx); err != nil {
		return err
	}
	s.chooseInTurn(names)
	if err := s.visitDue(ctx); err != nil {
		return err
	}

	isNewlyComplete := s.problems() == nil && s.followedID != s.copied[catalog.GlobalSubject].CompleteID
	if !isNewlyComplete {
		return nil
	}
	return s.record(ctx, catalog.GlobalSubject, func(c *catalog.CopiedSubject) { c.CompleteID = s.followedID })
}

// reserve comes before an id is copied, and keeps the ids that are given out here far above it.
func (s *Schemas) reserve(ctx context.Context, id int) error {
	if id <= s.reservedID {
		return nil
	}
	if err := s.catalog.ReserveSchemaIDs(ctx, id); err != nil {
		return err
	}
	s.reservedID = id
	return nil
}

func (s *Schemas) chooseByNewIDs(ctx context.Context, names []string) error {
	highest, err := s.highestID(ctx, names)
	if err != nil {
		return err
	}
	if highest == 0 || s.followedID == 0 || highest-s.followedID > maxNewIDs {
		for _, name := range names {
			s.due[name] = true
		}
		s.followedID = highest
		return nil
	}

	for id := s.followedID + 1; id <= highest; id++ {
		subjects, err := s.remote.subjectsOf(ctx, id)
		if err != nil && !isPermanent(err) {
			return err
		}
		for _, name := range subjects {
			s.due[name] = true
		}
	}
	s.followedID = highest
	return nil
}

// highestID returns 0 if the registry does not say. It asks by way of a schema that is still there.
func (s *Schemas) highestID(ctx context.Context, names []string) (int, error) {
	for _, name := range names {
		for _, id := range s.copied[name].IDs {
			highest, err := s.remote.highestID(ctx, id)
			if isPermanent(err) {
				return 0, nil
			}
			return highest, err
		}
	}
	return 0, nil
}

// chooseUnseen also forgets the problems of subjects that the registry no longer has.
func (s *Schemas) chooseUnseen(names []string) {
	maps.DeleteFunc(s.outcomes, func(name string, _ error) bool {
		_, isListed := slices.BinarySearch(names, name)
		return !isListed && name != catalog.GlobalSubject
	})
	for _, name := range names {
		if _, isSeen := s.outcomes[name]; !isSeen {
			s.due[name] = true
		}
	}
}

func (s *Schemas) chooseInTurn(names []string) {
	s.due[catalog.GlobalSubject] = true
	next, isListed := slices.BinarySearch(names, s.lastInTurn)
	if isListed {
		next++
	}
	for i := range min(subjectsInTurn, len(names)) {
		s.lastInTurn = names[(next+i)%len(names)]
		s.due[s.lastInTurn] = true
	}
}

func (s *Schemas) visitDue(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(s.due)) {
		err := s.copySubject(ctx, name)
		if err != nil && !isPermanent(err) {
			return fmt.Errorf("copy %s: %w", describeSubject(name), err)
		}
		s.outcomes[name] = err
		delete(s.due, name)
	}
	return nil
}

func (s *Schemas) problems() error {
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(s.outcomes)) {
		if err := s.outcomes[name]; err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", describeSubject(name), err))
		}
	}
	if more := len(problems) - maxNamedProblems; more > 0 {
		problems = append(problems[:maxNamedProblems], fmt.Errorf("%d more subjects cannot be copied in full", more))
	}
	return errors.Join(problems...)
}

func describeSubject(name string) string {
	if name == catalog.GlobalSubject {
		return "the schema registry"
	}
	return fmt.Sprintf("subject %.200q", name)
}

// ErrConflict says that an id, or a version of a subject, stands for one schema in the source and for another here.
var ErrConflict = errors.New("the registries conflict")

// isPermanent reports whether an error concerns one subject, and would come again at once. Any other ends a Copy.
func isPermanent(err error) bool {
	if _, isInvalid := errors.AsType[*schema.InvalidError](err); isInvalid {
		return true
	}
	if refusal, ok := errors.AsType[*statusError](err); ok {
		isPassing := refusal.status == http.StatusUnauthorized || refusal.status == http.StatusTooManyRequests
		return refusal.status < http.StatusInternalServerError && !isPassing
	}
	return errors.Is(err, ErrConflict) || errors.Is(err, catalog.ErrRegistryFull)
}
