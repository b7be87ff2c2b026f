package s3

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"net/http"
	"regexp"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/yarder-project/yarder/internal/storage/store"
)

type algorithm string

const (
	crc32cSum algorithm = "CRC32C"
	md5Sum    algorithm = "MD5"
	crc32Sum  algorithm = "CRC32"
	noSum     algorithm = ""
)

// fallbacks is the order in which algorithms are tried when a store refuses one.
var fallbacks = []algorithm{crc32cSum, md5Sum, crc32Sum, noSum}

// declared reports whether a multipart upload must name a when it begins.
func (a algorithm) declared() bool { return a == crc32cSum || a == crc32Sum }

type checksum struct {
	algorithm algorithm
	value     string // base64
}

// as returns the value for the header of algorithm a, or nil to leave that header out.
func (c checksum) as(a algorithm) *string {
	if c.algorithm != a {
		return nil
	}
	return &c.value
}

func crc32cChecksum(crc uint32) checksum {
	return checksum{crc32cSum, base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc))}
}

func (a algorithm) of(ctx context.Context, body store.Body) (checksum, error) {
	var digest hash.Hash
	switch a {
	case crc32cSum:
		return crc32cChecksum(body.CRC32C), nil
	case md5Sum:
		digest = md5.New()
	case crc32Sum:
		digest = crc32.NewIEEE()
	default:
		return checksum{}, nil
	}
	err := body.CopyTo(ctx, digest)
	return checksum{a, base64.StdEncoding.EncodeToString(digest.Sum(nil))}, err
}

// maxProbeSize keeps the cost of sending a body twice small.
const maxProbeSize = 1 << 20

// A checksumChoice finds the cheapest checksum that a store really enforces.
// It starts with MD5, which nearly every store checks. CRC32C costs a tenth as
// much, but many stores accept any value for it, so it is used only after the
// store has been seen to refuse a wrong one. What is behind an endpoint can
// change, so a CRC stays in use only while each answer repeats it.
type checksumChoice struct {
	mu     sync.Mutex
	chosen algorithm
	// settled says that no probe is needed, or that one is under way.
	settled bool
	// backAtMD5 says that the choice has gone back to MD5, and that no checksum has been confirmed since.
	backAtMD5 bool
}

func newChecksumChoice(bucket string) *checksumChoice {
	if isDirectoryBucket(bucket) {
		return &checksumChoice{chosen: crc32Sum, settled: true}
	}
	return &checksumChoice{chosen: md5Sum}
}

func (c *checksumChoice) current() algorithm {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.chosen
}

// probe tests CRC32C on the first small object, by sending its true bytes under
// a wrong checksum; whatever the store does, no stray object is left. done means
// that err is the outcome of the Put.
func (c *checksumChoice) probe(body store.Body, put func(checksum) (repeated bool, err error)) (done bool, err error) {
	c.mu.Lock()
	skip := c.settled || body.Size == 0 || body.Size > maxProbeSize
	c.settled = c.settled || !skip
	c.mu.Unlock()
	if skip {
		return false, nil
	}

	_, err = put(crc32cChecksum(^body.CRC32C))
	enforced := store.ClassOf(err) == store.Corrupt
	if enforced {
		enforced, err = put(crc32cChecksum(body.CRC32C))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	class := store.ClassOf(err)
	switch {
	case err == nil && enforced:
		c.chosen = crc32cSum
		return true, nil
	case err == nil, class == store.Permanent, class == store.Corrupt:
		return false, nil
	default:
		c.settled = false
		return true, err
	}
}

// repeatedBy reports whether an answer's CRCs hold c.
func (c checksum) repeatedBy(crc32c, crc32 *string) bool {
	return aws.ToString(crc32c) == c.value || aws.ToString(crc32) == c.value
}

// confirm fails a write that the store may not have checked, with the class that repeats it, and goes back to MD5.
// A store that then refuses MD5 once more is taken at its word.
func (c *checksumChoice) confirm(used algorithm, repeated bool, again store.Class) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case used == md5Sum, used.declared() && repeated:
		c.backAtMD5 = false
	case used == noSum, used == crc32Sum && c.chosen == used && c.backAtMD5:
	default:
		c.chosen = md5Sum
		c.backAtMD5 = true
		return store.Errorf(again, "the store did not confirm the %s checksum; trying MD5", used)
	}
	return nil
}

var aboutChecksums = regexp.MustCompile(`(?i)checksum|md5|crc`)

// review passes err on, unless it is the store's refusal of the algorithm that
// was used. Then the next one is chosen, and err gets the class that repeats the request.
func (c *checksumChoice) review(err error, used algorithm, again store.Class) error {
	failure, ok := errors.AsType[*store.Error](err)
	if !ok || failure.Class != store.Permanent {
		return err
	}
	if failure.Status != http.StatusNotImplemented &&
		(failure.Status != http.StatusBadRequest || !aboutChecksums.MatchString(failure.Error())) {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settled = true
	if used == noSum { // so the checksum was never the trouble
		c.chosen = md5Sum
		return err
	}
	switch {
	case c.chosen != used:
		// Another request has already moved on to the next algorithm.
	case used == crc32Sum && !c.backAtMD5:
		// MD5 gets one more chance before checksums are given up.
		c.chosen = md5Sum
		c.backAtMD5 = true
	default:
		c.chosen = fallbacks[slices.Index(fallbacks, used)+1]
	}
	failure.Class = again
	failure.Hint = "the store refuses " + string(used) + " checksums; trying another kind"
	return failure
}
