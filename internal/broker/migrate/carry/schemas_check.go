package carry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// checkers is how many subjects Check reads at once.
const checkers = 4

// A Report says what Copy would not be able to copy.
type Report struct {
	// Problems has one for each subject that has any, in order of name. A conflict comes before a subject's other problems.
	Problems []Problem
	// Unchecked counts the subjects for which there was no time.
	Unchecked int
}

// A Problem is a reason that a subject, or the registry's own configuration, cannot be copied in full.
type Problem struct {
	// Subject is a phrase such as `subject "orders-value"`.
	Subject string
	// Err may be an ErrConflict.
	Err error
}

// Check reads and parses what has not been copied yet, and changes nothing. It gives up on the rest after limit.
func (s *Schemas) Check(ctx context.Context, limit time.Duration) (report Report, err error) {
	if err := s.load(ctx); err != nil {
		return report, err
	}
	names, err := s.remote.subjects(ctx)
	if err != nil {
		return report, err
	}
	names = slices.Insert(names, 0, catalog.GlobalSubject)

	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	outcomes := make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(checkers)
	for i, name := range names {
		group.Go(func() error {
			outcomes[i] = s.checkSubject(limited, name)
			return nil
		})
	}
	_ = group.Wait() // The errors are in outcomes.

	for i, err := range outcomes {
		switch {
		case err == nil:
		case isPermanent(err):
			report.Problems = append(report.Problems, Problem{Subject: describeSubject(names[i]), Err: err})
		case limited.Err() != nil && ctx.Err() == nil:
			report.Unchecked++
		default:
			return Report{}, err
		}
	}
	return report, nil
}

func (s *Schemas) checkSubject(ctx context.Context, name string) error {
	var problem error
	if name != catalog.GlobalSubject {
		problem = s.checkVersions(ctx, name)
	}
	if problem != nil {
		return problem
	}
	_, unsupported, err := s.remote.config(ctx, name)
	return cmp.Or(err, unsupportedConfig(unsupported))
}

func (s *Schemas) checkVersions(ctx context.Context, name string) error {
	if err := registry.CheckForeignSubject(name); err != nil {
		return err
	}
	versions, err := s.remote.versions(ctx, name)
	if err != nil {
		return err
	}
	subject, err := s.catalog.Subject(ctx, name)
	if err != nil {
		return err
	}

	var problem error
	for _, number := range slices.Sorted(maps.Keys(versions)) {
		if _, isCopied := s.copied[name].IDs[number]; isCopied {
			continue
		}
		err := s.checkVersion(ctx, subject, number)
		if err == nil || errors.Is(err, schema.ErrNotFound) {
			continue
		}
		err = fmt.Errorf("version %d: %w", number, err)
		if errors.Is(err, ErrConflict) || !isPermanent(err) {
			return err
		}
		problem = cmp.Or(problem, err)
	}
	return problem
}

func (s *Schemas) checkVersion(ctx context.Context, subject catalog.Subject, number int) error {
	found, err := s.remote.version(ctx, subject.Name, number)
	if err != nil {
		return err
	}
	stored, err := found.Stored(ctx, s.remote)
	if err != nil {
		return err
	}
	return s.checkConflict(ctx, subject, number, stored)
}
