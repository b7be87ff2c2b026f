package wal

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Prefix is what the key of every WAL file begins with.
const Prefix = "wal/"

// newKey names a file. The random part keeps a restored broker, which gives out the same ids again, from
// overwriting its predecessor's files. It comes first because stores scale by splitting ranges of keys,
// and ascending keys would all fall in the last range.
func newKey(_ int, id int64) string {
	return fmt.Sprintf("%s%s-%020d.wal", Prefix, strings.ToLower(rand.Text()[:8]), id)
}

// keyForms matches wal/RANDOM-ID.wal, and the wal/ID-RANDOM.wal of earlier releases.
var keyForms = regexp.MustCompile(`^` + Prefix + `(?:[a-z2-7]{8}-(\d{20})|(\d{20})-[a-z2-7]{8})\.wal$`)

// ParseKey returns the catalog's id of the WAL file that a key names. The order of keys says nothing about their age.
func ParseKey(key string) (id int64, ok bool) {
	match := keyForms.FindStringSubmatch(key)
	if match == nil {
		return 0, false
	}
	id, err := strconv.ParseInt(cmp.Or(match[1], match[2]), 10, 64)
	if err != nil {
		return 0, false
	}
	return id, true
}
