package tier

import (
	"os"
	"path/filepath"
)

// aivenCacheLeftovers returns the folders that Aiven's plugin has left files in under a disk cache's directory.
// It empties them when it starts, and so after a switch nothing ever does. They are not ours to delete.
func aivenCacheLeftovers(dir string) (folders []string) {
	for _, name := range []string{"cache", "temp"} {
		path := filepath.Join(dir, name)
		folder, err := os.Open(path)
		if err != nil {
			continue
		}
		entries, _ := folder.ReadDir(1)
		_ = folder.Close() // It was only read.
		if len(entries) > 0 {
			folders = append(folders, path)
		}
	}
	return folders
}
