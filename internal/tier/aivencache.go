package tier

import (
	"os"
	"path/filepath"
)

// aivenCacheFolders returns the folders under a disk cache's directory in which Aiven's plugin has left files.
// That plugin empties them only when it starts, so after a switch to Yarder they stay full. They are not Yarder's to delete.
func aivenCacheFolders(dir string) (folders []string) {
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
