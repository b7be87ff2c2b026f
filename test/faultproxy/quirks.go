package faultproxy

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/test/servers"
)

// Quirks returns, by name, a new Fault for each way in which some real store
// departs from what one would expect. A quirk changes how the store answers; it
// does not itself make an upload vanish or a reply get lost.
func Quirks() map[string]Fault {
	noSuchUpload := Reply{Status: http.StatusNotFound, Body: errorBody("NoSuchUpload", "gone")}
	noSuchKey := Reply{Status: http.StatusNotFound, Body: errorBody("NoSuchKey", "")}
	internalError := Reply{Status: http.StatusInternalServerError, Body: errorBody("InternalError", "")}
	noParts := Reply{Status: http.StatusOK, Body: []byte("<ListPartsResult></ListPartsResult>")}

	return map[string]Fault{
		// Uploads that are gone.
		"part after abort is NoSuchUpload":       whenGone(Part, noSuchUpload),
		"aborted upload revives unlisted":        reviveUploads(),
		"complete after abort is InternalError":  whenGone(Complete, internalError),
		"complete twice succeeds":                repeatComplete(nil),
		"complete twice is NoSuchUpload":         repeatComplete(&noSuchUpload),
		"abort twice succeeds":                   whenGone(Abort, Reply{Status: http.StatusNoContent}),
		"abort twice is NoSuchUpload":            abortOnce(noSuchUpload),
		"vanished upload lists no parts":         listGoneParts(noParts),
		"vanished upload's parts are NoSuchKey":  listGoneParts(noSuchKey),
		"uploads expire":                         expireUploads(),
		"abort during complete ruins the object": ruinOnRace(),

		// Listings of uploads.
		"uploads are unsorted and undated":     edit(ListUploads, shuffleUploads),
		"no uploads is 404":                    edit(ListUploads, func(r *Reply) { replaceUnless(r, "<Upload>", noSuchUpload) }),
		"uploads are listed by exact key only": listExactKey,

		// Checksums and ETags.
		"wrong MD5 is BadDigest":       checkDigest("Content-Md5"),
		"wrong CRC32C is accepted":     ignoreHeader("X-Amz-Checksum-Crc32c"),
		"wrong CRC32C is BadDigest":    checkDigest("X-Amz-Checksum-Crc32c"),
		"CRC32 is not implemented":     When(hasHeader("X-Amz-Checksum-"), Status(501, "NotImplemented")),
		"CRC32 is required":            When(Is(Put, Part), requireCRC32),
		"head has no checksum":         edit(Head, dropChecksums),
		"complete's ETag is empty":     edit(Complete, emptyETag),
		"ETags are not MD5 and differ": Chain(edit(Complete, inventETag), edit(Head, inventETag)),

		// Parts, and the end of an upload.
		"small parts are refused":         checkParts(noSmallParts),
		"parts must be equal":             checkParts(equalParts),
		"complete fails inside a 200":     When(OncePerUpload(Is(Complete)), failInside200),
		"complete sends whitespace first": When(Is(Complete), whitespaceFirst),

		// The form of requests.
		"chunk framing is stored as data":          When(chunked, ignoreHeader("Content-Encoding")),
		"chunked uploads are refused":              When(chunked, Status(400, "InvalidArgument")),
		"Accept-Encoding is rewritten":             rewriteAcceptEncoding,
		"path-style is refused":                    When(isPathStyle, Status(403, "SecondLevelDomainForbidden")),
		"DeleteObjects needs Content-MD5":          When(All(Is(DeleteMany), lacksMD5), Status(400, "InvalidRequest")),
		"DeleteObjects fails per key inside a 200": When(Is(DeleteMany), failEachKey),
	}
}

// TencentCOS is as strict as that store is said to be.
func TencentCOS() Fault {
	quirks := Quirks()
	return Chain(
		checkServerKeys,
		quirks["path-style is refused"],
		quirks["chunked uploads are refused"],
		quirks["DeleteObjects needs Content-MD5"],
		quirks["small parts are refused"],
		quirks["wrong MD5 is BadDigest"],
		quirks["complete sends whitespace first"],
		quirks["complete twice is NoSuchUpload"],
	)
}

var checkServerKeys = CheckSignature(map[string]string{servers.AccessKey: servers.SecretKey})

// edit changes the store's answers to one kind of request.
func edit(op Op, change func(*Reply)) Fault {
	return When(Is(op), func(c *Call) {
		reply := c.Fetch()
		change(&reply)
		c.Send(reply)
	})
}

// whenGone replaces the store's 404 to one kind of request.
func whenGone(op Op, instead Reply) Fault {
	return edit(op, func(r *Reply) {
		if r.Status == http.StatusNotFound {
			*r = instead
		}
	})
}

func replaceUnless(r *Reply, text string, instead Reply) {
	if !bytes.Contains(r.Body, []byte(text)) {
		*r = instead
	}
}

func listGoneParts(instead Reply) Fault {
	return edit(ListParts, func(r *Reply) { replaceUnless(r, "<Part>", instead) })
}

// reviveUploads acknowledges the parts of an upload that is gone, and fails only its Complete.
func reviveUploads() Fault {
	return Chain(whenGone(Part, Reply{Status: 200, Header: http.Header{"Etag": {`"revived"`}}}),
		whenGone(Complete, Reply{Status: 400, Body: errorBody("InvalidPart", "")}))
}

// repeatComplete answers a Complete that follows a successful one with second, or as before.
func repeatComplete(second *Reply) Fault {
	var done sync.Map
	return When(Is(Complete), func(c *Call) {
		first, again := done.Load(c.UploadID)
		switch {
		case again && second != nil:
			c.Send(*second)
		case again:
			c.Send(first.(Reply))
		default:
			reply := c.Fetch()
			if reply.Status == http.StatusOK {
				done.Store(c.UploadID, reply)
			}
			c.Send(reply)
		}
	})
}

func abortOnce(second Reply) Fault {
	isFirst := OncePerUpload(Is(Abort))
	isRepeated := func(r Request) bool { return r.Op == Abort && !isFirst(r) }
	return When(isRepeated, func(c *Call) { c.Send(second) })
}

var (
	listedUpload = regexp.MustCompile(`(?s)<Upload>.*?</Upload>`)
	initiated    = regexp.MustCompile(`<Initiated>[^<]*</Initiated>`)
	etag         = regexp.MustCompile(`<ETag>[^<]*</ETag>`)
	deletedKey   = regexp.MustCompile(`<Key>[^<]*</Key>`)
)

// shuffleUploads reverses a listing of uploads, and removes their dates.
func shuffleUploads(r *Reply) {
	uploads := listedUpload.FindAll(r.Body, -1)
	r.Body = listedUpload.ReplaceAllFunc(r.Body, func([]byte) []byte {
		last := uploads[len(uploads)-1]
		uploads = uploads[:len(uploads)-1]
		return initiated.ReplaceAll(last, nil)
	})
}

func listExactKey(c *Call) {
	exactKey := []byte("<Key>" + c.HTTP.URL.Query().Get("prefix") + "</Key>")
	dropOthers := edit(ListUploads, func(r *Reply) {
		r.Body = listedUpload.ReplaceAllFunc(r.Body, func(upload []byte) []byte {
			if !bytes.Contains(upload, exactKey) {
				return nil
			}
			return upload
		})
	})
	dropOthers(c)
}

func hasHeader(prefix string) Match {
	return func(r Request) bool {
		for name := range r.Header {
			if strings.HasPrefix(name, prefix) {
				return true
			}
		}
		return false
	}
}

func lacksMD5(r Request) bool { return !hasHeader("Content-Md5")(r) }

func isPathStyle(r Request) bool { return !r.VirtualHost }

func chunked(r Request) bool {
	return strings.Contains(r.Header.Get("Content-Encoding"), "aws-chunked") || hasHeader("X-Amz-Trailer")(r)
}

func ignoreHeader(name string) Fault {
	return When(hasHeader(name), func(c *Call) {
		c.HTTP.Header.Del(name)
		c.signAgain = true
		c.Next()
	})
}

func checkDigest(header string) Fault {
	return When(All(Is(Put, Part), hasHeader(header)), func(c *Call) {
		var sum []byte
		switch header {
		case "Content-Md5":
			sum = new(md5.Sum(c.Body()))[:]
		case "X-Amz-Checksum-Crc32c":
			sum = binary.BigEndian.AppendUint32(nil, crc32.Checksum(c.Body(), crc32.MakeTable(crc32.Castagnoli)))
		default:
			sum = binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(c.Body()))
		}
		if c.Header.Get(header) != base64.StdEncoding.EncodeToString(sum) {
			c.Fail(http.StatusBadRequest, "BadDigest", "the digest does not match")
			return
		}
		reply := c.Fetch()
		// AWS repeats in its answer the CRC that it has checked.
		if header != "Content-Md5" {
			reply.Header.Set(header, c.Header.Get(header))
		}
		c.Send(reply)
	})
}

func requireCRC32(c *Call) {
	if c.Header.Get("X-Amz-Checksum-Crc32") == "" {
		c.Fail(http.StatusBadRequest, "InvalidRequest", "Missing required header for this request: x-amz-checksum-crc32")
		return
	}
	checkDigest("X-Amz-Checksum-Crc32")(c)
}

func dropChecksums(r *Reply) {
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "X-Amz-Checksum-") })
}

func emptyETag(r *Reply) { r.Body = etag.ReplaceAll(r.Body, []byte("<ETag></ETag>")) }

func inventETag(r *Reply) {
	r.Header.Set("Etag", `"`+rand.Text()+`"`)
	r.Body = etag.ReplaceAll(r.Body, []byte("<ETag>"+rand.Text()+"</ETag>"))
}

// noSmallParts allows only the last part to be smaller than 5 MiB.
func noSmallParts(sizes []int64) bool { return slices.Min(sizes[:len(sizes)-1]) >= 5<<20 }

// equalParts allows only the last part to differ in size, by being smaller.
func equalParts(sizes []int64) bool { return slices.Min(sizes[:len(sizes)-1]) == slices.Max(sizes) }

// checkParts refuses to complete an upload of several parts unless their sizes are allowed.
func checkParts(allowed func(sizes []int64) bool) Fault {
	return When(Is(Complete), func(c *Call) {
		sizes := make([]int64, bytes.Count(c.Body(), []byte("<Part>")))
		for _, r := range c.proxy.Seen(Is(Part)) {
			if r.UploadID == c.UploadID && r.Part <= len(sizes) {
				sizes[r.Part-1] = r.Size
			}
		}
		if len(sizes) > 1 && !allowed(sizes) {
			c.Fail(http.StatusBadRequest, "EntityTooSmall", "the parts' sizes are not allowed")
			return
		}
		c.Next()
	})
}

func failInside200(c *Call) { c.Fail(http.StatusOK, "InternalError", "try again") }

func whitespaceFirst(c *Call) {
	reply := c.Fetch()
	for range 3 {
		c.flush([]byte("  \n"))
		c.Sleep(10 * time.Millisecond)
	}
	c.flush(reply.Body)
}

// expireUploads lets the first upload of each key pass its time just before its second part.
func expireUploads() Fault {
	var expired sync.Map
	return When(func(r Request) bool {
		if !PartNumber(2)(r) {
			return false
		}
		_, again := expired.LoadOrStore(r.Key, true)
		return !again
	}, Vanish)
}

// ruinOnRace makes an object unreadable, though HEAD finds it, when its upload is
// aborted after its Complete has arrived. Writing the key again mends it.
func ruinOnRace() Fault {
	var completing, ruined sync.Map
	return func(c *Call) {
		id, _ := completing.Load(c.Key)
		_, isRuined := ruined.Load(c.Key)
		switch {
		case c.Op == Get && isRuined:
			c.Fail(http.StatusNotFound, "NoSuchKey", "its parts are gone")
			return
		case c.Op == Abort && id == c.UploadID:
			ruined.Store(c.Key, true)
		case c.Op == Put, c.Op == Complete && id != c.UploadID:
			completing.Store(c.Key, c.UploadID)
			ruined.Delete(c.Key)
		}
		c.Next()
	}
}

func rewriteAcceptEncoding(c *Call) {
	c.HTTP.Header.Set("Accept-Encoding", c.Header.Get("Accept-Encoding")+",gzip(gfe)")
	checkServerKeys(c)
}

func failEachKey(c *Call) {
	body := "<DeleteResult>"
	for _, key := range deletedKey.FindAll(c.Body(), -1) {
		body += fmt.Sprintf("<Error>%s<Code>InternalError</Code></Error>", key)
	}
	c.Send(Reply{Status: http.StatusOK, Body: []byte(body + "</DeleteResult>")})
}
