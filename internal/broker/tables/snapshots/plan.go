package snapshots

import (
	"cmp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
)

const (
	// A data file is small below smallFileSize. The small files of a table partition are in tiers, which end at firstTierSize and
	// then at each fanIn times as much. A tier is merged once it has fanIn files, or enough for a file of the target size.
	// So a row is rewritten about once for each tier.
	smallFileSize = targetFileSize / 2
	firstTierSize = 64 << 10
	fanIn         = 8

	// A table partition that has had no new file for coldCommits has its small files merged whatever their tiers.
	coldCommits = 128
	// Files that are smaller than trivialSize together are always worth merging then.
	trivialSize = 1 << 20

	// A data file is rewritten once one in deletedShare of its rows is deleted, or once maxDeleteFiles apply to it.
	deletedShare   = 4
	maxDeleteFiles = 8
	// maxRewriteSize keeps a step short. Only another engine writes a larger file.
	maxRewriteSize = 640 << 20

	// A step takes no further group once it has this much to read.
	maxStepBytes = targetFileSize
	maxStepFiles = 2048
	// maxGroupFiles bounds the files that are read one after another.
	maxGroupFiles = 256

	// Manifests that are less than half full are merged once a spec has manifestFanIn of them.
	manifestFanIn        = 16
	maxStepManifestBytes = 16 << 20
)

// A fileGroup is data files of one table partition that are to be rewritten as one.
type fileGroup []*liveFile

func (g fileGroup) size() (bytes int64) {
	for _, file := range g {
		bytes += file.size
	}
	return bytes
}

// A planner chooses the data files that a step of Merge rewrites. It does no I/O.
type planner struct {
	// directory is the table's location. Files from elsewhere are left alone.
	directory    string
	lastSequence int64
	deletes      deleteIndex
}

// plan returns the groups for one step. Those that remove the most files for their bytes come first.
func (p planner) plan(files []*liveFile) []fileGroup {
	partitions := map[partitionID][]*liveFile{}
	for _, file := range files {
		switch {
		case file.content == iceberg.EntryContentEqDeletes, file.content == iceberg.EntryContentPosDeletes && !file.isParquet:
			// These deletes cannot be applied here, and a rewritten file would escape them.
			return nil
		case p.mayRewrite(file):
			partitions[file.partition] = append(partitions[file.partition], file)
		}
	}

	var groups []fileGroup
	for _, files := range partitions {
		groups = append(groups, p.planPartition(files)...)
	}
	slices.SortFunc(groups, func(a, b fileGroup) int {
		return cmp.Or(cmp.Compare(a.size()/int64(len(a)), b.size()/int64(len(b))), cmp.Compare(a[0].location, b[0].location))
	})

	var bytes int64
	var count int
	for i, group := range groups {
		bytes += group.size()
		count += len(group)
		if bytes >= maxStepBytes || count >= maxStepFiles {
			return groups[:i+1]
		}
	}
	return groups
}

func (p planner) mayRewrite(file *liveFile) bool {
	isOwn := strings.HasPrefix(file.location, p.directory)
	return file.content == iceberg.EntryContentData && file.isParquet && isOwn && file.size <= maxRewriteSize
}

func (p planner) planPartition(files []*liveFile) []fileGroup {
	// Keeping the rows in the order of their commits keeps the bounds of times and of growing keys narrow.
	slices.SortFunc(files, olderFirst)
	small := slices.DeleteFunc(slices.Clone(files), func(file *liveFile) bool { return file.size >= smallFileSize })
	groups := groupByTier(small)
	isCold := p.lastSequence-files[len(files)-1].sequence >= coldCommits
	if len(groups) == 0 && isCold {
		groups = groupCold(small)
	}

	taken := map[*liveFile]bool{}
	for _, file := range slices.Concat(groups...) {
		taken[file] = true
	}
	for _, file := range files {
		if !taken[file] && p.hasManyDeletes(file) {
			groups = append(groups, fileGroup{file})
		}
	}
	return groups
}

func olderFirst(a, b *liveFile) int {
	return cmp.Or(cmp.Compare(a.sequence, b.sequence), cmp.Compare(a.location, b.location))
}

func tierOf(size int64) (tier int) {
	for end := int64(firstTierSize); size >= end; end *= fanIn {
		tier++
	}
	return tier
}

func groupByTier(small []*liveFile) (groups []fileGroup) {
	tiers := make([]fileGroup, tierOf(smallFileSize)+1)
	for _, file := range small {
		tier := tierOf(file.size)
		tiers[tier] = append(tiers[tier], file)
		if tiers[tier].size() >= targetFileSize || len(tiers[tier]) == maxGroupFiles {
			groups = append(groups, tiers[tier])
			tiers[tier] = nil
		}
	}
	for _, group := range tiers {
		if len(group) >= fanIn {
			groups = append(groups, group)
		}
	}
	return groups
}

// groupCold groups the smallest files. It leaves out one that is more than twice the size of the smaller ones together,
// since a partition that gets a few late rows now and then would otherwise be rewritten whole each time.
func groupCold(small []*liveFile) []fileGroup {
	group := fileGroup(slices.SortedFunc(slices.Values(small), func(a, b *liveFile) int { return cmp.Compare(a.size, b.size) }))
	for ; len(group) > 1; group = group[:len(group)-1] {
		total := group.size()
		largest := group[len(group)-1].size
		rest := total - largest
		if rest < targetFileSize && (total < trivialSize || largest <= 2*rest) {
			slices.SortFunc(group, olderFirst)
			return []fileGroup{group}
		}
	}
	return nil
}

func (p planner) hasManyDeletes(file *liveFile) bool {
	deleted := int64(0)
	for _, deletes := range p.deletes.own(file) {
		deleted += deletes.rows
	}
	return deleted > 0 && deleted*deletedShare >= file.rows || len(p.deletes.all(file)) >= maxDeleteFiles
}

// danglingDeletes returns the files of position deletes that apply to no data file, once those at the removed locations are gone.
func danglingDeletes(files []*liveFile, index deleteIndex, removed map[string]bool) (dangling []*liveFile) {
	needed := map[*liveFile]bool{}
	for _, file := range files {
		if file.content != iceberg.EntryContentData || removed[file.location] {
			continue
		}
		for _, deletes := range index.all(file) {
			needed[deletes] = true
		}
	}
	for _, file := range files {
		if file.content == iceberg.EntryContentPosDeletes && !needed[file] {
			dangling = append(dangling, file)
		}
	}
	return dangling
}

// planManifests returns the manifests that one step merges.
func planManifests(manifests []iceberg.ManifestFile) (due []iceberg.ManifestFile) {
	small := map[manifestGroup][]iceberg.ManifestFile{}
	for _, manifest := range manifests {
		live := int(manifest.AddedDataFiles() + manifest.ExistingDataFiles())
		if live < maxManifestEntries/2 && manifest.Length() < maxManifestBytes/2 {
			small[groupOf(manifest)] = append(small[groupOf(manifest)], manifest)
		}
	}

	var bytes int64
	for _, group := range small {
		if len(group) < manifestFanIn {
			continue
		}
		for _, manifest := range group {
			if bytes >= maxStepManifestBytes {
				return due
			}
			due = append(due, manifest)
			bytes += manifest.Length()
		}
	}
	return due
}
