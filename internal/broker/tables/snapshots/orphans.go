package snapshots

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// MaxOrphans is the most that one call of Orphans returns. Once they have been deleted, the next call finds more.
const MaxOrphans = 100_000

var errEnoughOrphans = errors.New("enough orphans have been found")

// Orphans returns the locations of files that neither t nor any later state of the table can refer to: Yarder's own files
// of commits that have been decided, and the built-in catalog's old metadata files. A reader of an earlier state may still need them.
// It reads every snapshot's manifests and lists the table's directory, and fails if any of that does.
func Orphans(ctx context.Context, o Options, t *warehouse.Table) (orphans []string, err error) {
	err = panics.Catch(func() (err error) {
		orphans, err = findOrphans(ctx, o.withCache(), t)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("find the orphans of the table %s: %w", t.Name, err)
	}
	return orphans, nil
}

func findOrphans(ctx context.Context, o Options, t *warehouse.Table) (orphans []string, err error) {
	if !mayCollectGarbage(t) {
		return nil, nil
	}
	referenced, err := o.referencedFiles(ctx, t)
	if err != nil {
		return nil, err
	}
	err = o.Warehouse.Files.Walk(ctx, directoryOf(t), func(location string, _ store.Info) error {
		if o.isDecided(t, location) && !referenced.has(location) {
			orphans = append(orphans, location)
		}
		if len(orphans) == MaxOrphans {
			return errEnoughOrphans
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnoughOrphans) {
		return nil, err
	}
	return orphans, nil
}

// isDecided reports whether a file is Yarder's, and was written for a commit that has either happened or never can.
func (o Options) isDecided(t *warehouse.Table, location string) bool {
	relative, isInside := strings.CutPrefix(location, directoryOf(t))
	if !isInside {
		return false
	}
	if sequence, isOwn := sequenceOf(relative); isOwn {
		return sequence <= t.Metadata.LastSequenceNumber()
	}

	// Other catalogs name their metadata files in the same way.
	if !o.Warehouse.IsBuiltIn() || path.Dir(relative) != "metadata" {
		return false
	}
	version, isMetadata := warehouse.MetadataVersion(location)
	current, isKnown := warehouse.MetadataVersion(t.MetadataLocation)
	return isMetadata && isKnown && version < current
}

// A fileSet holds hashes of files' names. A collision only spares an orphan until the next search, which has another seed.
// The directories are left out, since another engine may spell them in another way, such as s3a://.
type fileSet struct {
	seed   maphash.Seed
	mu     sync.Mutex
	hashes map[uint64]struct{}
}

func (s *fileSet) add(location string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hashes[maphash.String(s.seed, path.Base(location))] = struct{}{}
}

func (s *fileSet) has(location string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, has := s.hashes[maphash.String(s.seed, path.Base(location))]
	return has
}

func (o Options) referencedFiles(ctx context.Context, t *warehouse.Table) (*fileSet, error) {
	referenced := &fileSet{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}}
	for entry := range t.Metadata.PreviousFiles() {
		referenced.add(entry.MetadataFile)
	}

	var mu sync.Mutex
	manifests := map[string]iceberg.ManifestFile{}
	err := forEach(ctx, parallelFiles, t.Metadata.Snapshots(), func(ctx context.Context, snapshot table.Snapshot) error {
		referenced.add(snapshot.ManifestList)
		listed, err := o.readManifestList(ctx, &snapshot)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, manifest := range listed {
			manifests[manifest.FilePath()] = manifest
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	distinct := slices.Collect(maps.Values(manifests))
	err = forEach(ctx, parallelFiles, distinct, func(ctx context.Context, manifest iceberg.ManifestFile) error {
		referenced.add(manifest.FilePath())
		return o.readManifest(ctx, manifest, func(entry iceberg.ManifestEntry) error {
			referenced.add(entry.DataFile().FilePath())
			return nil
		})
	})
	return referenced, err
}
