package dir

import (
	"fmt"
	"strings"
)

// maxName is the longest file name that common file systems take.
const maxName = 255

// joint marks both sides of the cut in a name that was split: a directory whose
// name is maxName bytes long and ends in joint is continued by its children,
// whose names begin with it. A real name of that shape is split too, so the
// mapping can be reversed.
const joint = "+"

func continued(name string) bool { return len(name) == maxName && strings.HasSuffix(name, joint) }

// CheckKey reports why a directory cannot hold key.
func CheckKey(key string) error {
	for i, name := range strings.Split(key, "/") {
		if name == "" || name == "." || name == ".." || strings.ContainsRune(name, 0) || i == 0 && name == stagingName {
			return fmt.Errorf("a directory cannot hold a key with the path element %q", name)
		}
	}
	return nil
}

// pathOf returns the path of key below the root.
func pathOf(key string) string {
	var names []string
	for name := range strings.SplitSeq(key, "/") {
		for len(name) > maxName || continued(name) {
			names = append(names, name[:maxName-1]+joint)
			name = joint + name[maxName-1:]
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
		more := continued(name)
		if i > 0 && continued(names[i-1]) {
			name = strings.TrimPrefix(name, joint)
		}
		switch {
		case more:
			name = strings.TrimSuffix(name, joint)
		case i < len(names)-1:
			name += "/"
		}
		key.WriteString(name)
	}
	return key.String()
}
