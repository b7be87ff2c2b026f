package dir

import (
	"fmt"
	"strings"
)

// maxName is the longest file name that common file systems take.
const maxName = 255

// splitMark shows where a name that is too long for a file was split into a directory and its child. The directory's
// name is exactly maxName bytes long and ends in the mark, and the child's name begins with it. A real name that looks
// like such a directory is split too, so that the mapping can be reversed.
const splitMark = "+"

// isSplit reports whether name is that of a directory whose children continue it.
func isSplit(name string) bool {
	return len(name) == maxName && strings.HasSuffix(name, splitMark)
}

func isValidFileName(name string) bool {
	if name == "" || name == "." || name == ".." {
		return false
	}
	return !strings.ContainsRune(name, 0)
}

// CheckKey reports why a directory cannot hold key.
func CheckKey(key string) error {
	for i, name := range strings.Split(key, "/") {
		isStagingDir := i == 0 && name == stagingName
		if isStagingDir || !isValidFileName(name) {
			return fmt.Errorf("a directory cannot hold a key with the path element %q", name)
		}
	}
	return nil
}

// pathOf returns the path of key below the root.
func pathOf(key string) string {
	var names []string
	for name := range strings.SplitSeq(key, "/") {
		for len(name) > maxName || isSplit(name) {
			names = append(names, name[:maxName-1]+splitMark)
			name = splitMark + name[maxName-1:]
		}
		names = append(names, name)
	}
	return strings.Join(names, "/")
}

// keyOf reverses pathOf. For a directory's path with a slash added, it returns
// the prefix that all keys inside share.
func keyOf(path string) string {
	var key strings.Builder
	names := strings.Split(path, "/")
	for i, name := range names {
		continuesInChild := isSplit(name)
		if i > 0 && isSplit(names[i-1]) {
			name = strings.TrimPrefix(name, splitMark)
		}
		switch {
		case continuesInChild:
			name = strings.TrimSuffix(name, splitMark)
		case i < len(names)-1:
			name += "/"
		}
		key.WriteString(name)
	}
	return key.String()
}
