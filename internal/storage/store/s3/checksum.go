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

// An algorithm is a kind of checksum, under the name that S3 gives it.
type algorithm string

const (
	crc32cSum algorithm = "CRC32C"
	md5Sum    algorithm = "MD5"
	crc32Sum  algorithm = "CRC32"
	noSum     algorithm = ""
)

// fallbacks is the order in which algorithms are tried when a store refuses one.
var fallbacks = []algorithm{crc32cSum, md5Sum, crc32Sum, noSum}

// isCRC reports whether a is one of the CRCs. Unlike MD5, a CRC must be named when a multipart
// upload is created, and the store echoes it in its reply.
func (a algorithm) isCRC() bool { return a == crc32cSum || a == crc32Sum }

// A checksum is the digest of one request's body.
type checksum struct {
	algorithm algorithm
	value     string // base64
}

// headerFor returns the value for the header of algorithm a, or nil to leave that header out.
func (c checksum) headerFor(a algorithm) *string {
	if c.algorithm != a {
		return nil
	}
	return &c.value
}

func crc32cChecksum(crc uint32) checksum {
	digest := binary.BigEndian.AppendUint32(nil, crc)
	return checksum{algorithm: crc32cSum, value: base64.StdEncoding.EncodeToString(digest)}
}

// compute returns the checksum of body. A body carries its CRC32C; the other algorithms have to read it.
func (a algorithm) compute(ctx context.Context, body store.Body) (checksum, error) {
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
	return checksum{algorithm: a, value: base64.StdEncoding.EncodeToString(digest.Sum(nil))}, err
}

// maxProbeSize keeps the cost of sending a body twice small.
const maxProbeSize = 1 << 20

// A checksumChoice finds the cheapest checksum that a store really enforces.
//
// It starts with MD5, which nearly every store checks. CRC32C costs a tenth as much, but many stores
// accept any value for it. Three things change the choice:
//
//   - probe moves to CRC32C once the store has refused a wrong one and echoed a right one.
//   - confirm goes back to MD5 when a reply does not echo the CRC that was sent, because the server
//     behind an endpoint can change.
//   - fallBackIfRefused moves along fallbacks when the store refuses an algorithm altogether.
//
// The choice is kept only in memory, so each process finds it again.
type checksumChoice struct {
	mu     sync.Mutex
	chosen algorithm
	// skipProbe is set when no probe is needed, or when one is under way.
	skipProbe bool
	// backAtMD5 says that the choice has gone back to MD5, and that no checksum has been confirmed since.
	backAtMD5 bool
}

func newChecksumChoice(bucket string) *checksumChoice {
	if isDirectoryBucket(bucket) {
		return &checksumChoice{chosen: crc32Sum, skipProbe: true}
	}
	return &checksumChoice{chosen: md5Sum}
}

func (c *checksumChoice) current() algorithm {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.chosen
}

// probe tests CRC32C on the first small object, by sending its true bytes under a wrong checksum.
// Whatever the store does with them, no stray object is left.
//
// If done is true, err is the outcome of the whole Put. Otherwise the caller must still write the object.
func (c *checksumChoice) probe(body store.Body, put func(checksum) (echoed bool, err error)) (done bool, err error) {
	if !c.claimProbe(body.Size) {
		return false, nil
	}

	// CRC32C counts as enforced if the store refuses a wrong value and then echoes the right one.
	enforced := false
	_, err = put(crc32cChecksum(^body.CRC32C))
	if store.ClassOf(err) == store.Corrupt {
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
		// The store ignores CRC32C or refuses it, so the choice stays as it is.
		return false, nil
	default:
		// The failure says nothing about checksums, so a later Put probes again.
		c.skipProbe = false
		return true, err
	}
}

// claimProbe reports whether the caller is to probe with a body of this size. Only one caller at a time is.
func (c *checksumChoice) claimProbe(size int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.skipProbe || size == 0 || size > maxProbeSize {
		return false
	}
	c.skipProbe = true
	return true
}

// echoedIn reports whether one of the two CRC headers of a reply holds c.
func (c checksum) echoedIn(crc32c, crc32 *string) bool {
	return aws.ToString(crc32c) == c.value || aws.ToString(crc32) == c.value
}

// confirm judges a write that the store has accepted. If the store may not have checked it, confirm
// goes back to MD5 and returns an error of retryClass, so that the caller writes it again.
func (c *checksumChoice) confirm(used algorithm, echoed bool, retryClass store.Class) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case used == md5Sum, used.isCRC() && echoed:
		c.backAtMD5 = false
		return nil
	case used == noSum:
		return nil
	case used == crc32Sum && c.chosen == used && c.backAtMD5:
		// MD5 has had its second chance and was refused, so a CRC32 without an echo is the best there is.
		return nil
	default:
		c.chosen = md5Sum
		c.backAtMD5 = true
		return store.Errorf(retryClass, "the store did not confirm the %s checksum; trying MD5", used)
	}
}

var aboutChecksums = regexp.MustCompile(`(?i)checksum|md5|crc`)

// refusesAlgorithm reports whether failure may mean that the store does not support the checksum that was sent.
func refusesAlgorithm(failure *store.Error) bool {
	if failure.Class != store.Permanent {
		return false
	}
	switch failure.Status {
	case http.StatusNotImplemented:
		return true
	case http.StatusBadRequest:
		return aboutChecksums.MatchString(failure.Error())
	default:
		return false
	}
}

// fallBackIfRefused returns err as it is, unless it is the store's refusal of the algorithm that was used.
// Then it chooses the next algorithm and gives the error retryClass, so that the caller tries again.
func (c *checksumChoice) fallBackIfRefused(err error, used algorithm, retryClass store.Class) error {
	failure, ok := errors.AsType[*store.Error](err)
	if !ok || !refusesAlgorithm(failure) {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.skipProbe = true
	if used == noSum {
		// The request failed without any checksum too, so checksums were never the cause.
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
	failure.Class = retryClass
	failure.Hint = "the store refuses " + string(used) + " checksums; trying another kind"
	return failure
}
