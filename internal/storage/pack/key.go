package pack

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Prefix is what the key of every pack begins with.
const Prefix = "packs/"

// NewKey names the pack that has this id in the catalog. The random part comes first so that a store can spread the writes.
func NewKey(id int64) string {
	return fmt.Sprintf("%s%s-%020d.pack", Prefix, strings.ToLower(rand.Text()[:8]), id)
}

var keyForm = regexp.MustCompile(`^` + Prefix + `[a-z2-7]{8}-(\d{20})\.pack$`)

// ParseKey returns the id of the pack that a key names. A pack that was begun later has a higher id.
func ParseKey(key string) (id int64, ok bool) {
	match := keyForm.FindStringSubmatch(key)
	if match == nil {
		return 0, false
	}
	id, err := strconv.ParseInt(match[1], 10, 64)
	return id, err == nil
}
