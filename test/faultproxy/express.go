package faultproxy

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/yarder-project/yarder/test/servers"
)

// RefuseOperationID refuses the x-id parameter of the AWS SDKs, as a server does that checks the names of parameters.
func RefuseOperationID(c *Call) {
	if c.HTTP.URL.Query().Has("x-id") {
		c.Fail(http.StatusBadRequest, "InvalidArgument", "unknown parameter x-id")
		return
	}
	c.Next()
}

// ListLikeExpress keeps to the limits that S3 Express documents for listings. It lists backwards, pageSize keys at a time.
func ListLikeExpress(pageSize int) Fault {
	return func(c *Call) {
		query := c.HTTP.URL.Query()
		listsObjects := c.Op == List && query.Has("list-type")
		prefix := query.Get("prefix")
		switch {
		case !listsObjects && c.Op != ListUploads:
			c.Next()
		case prefix != "" && !strings.HasSuffix(prefix, "/"):
			c.Fail(http.StatusBadRequest, "InvalidRequest", "a prefix must end in a delimiter")
		case query.Has("start-after"), query.Has("upload-id-marker"):
			c.Fail(http.StatusNotImplemented, "NotImplemented", "directory buckets do not take this parameter")
		case listsObjects:
			listBackwards(c, pageSize)
		default:
			c.Next()
		}
	}
}

type objectListing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []struct {
		Key, LastModified string
		Size              int64
	}
}

func listBackwards(c *Call, pageSize int) {
	skip, _ := strconv.Atoi(c.HTTP.URL.Query().Get("continuation-token")) // the first page has none
	query := c.HTTP.URL.Query()
	query.Del("continuation-token")
	c.signAgain = true
	var all objectListing
	for {
		c.HTTP.URL.RawQuery = query.Encode()
		reply := c.Fetch()
		var page objectListing
		if reply.Status != http.StatusOK || xml.Unmarshal(reply.Body, &page) != nil {
			c.Send(reply)
			return
		}
		all.Contents = append(all.Contents, page.Contents...)
		if !page.IsTruncated {
			break
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
	slices.Reverse(all.Contents)
	all.Contents = all.Contents[min(skip, len(all.Contents)):]
	if len(all.Contents) > pageSize {
		all.Contents = all.Contents[:pageSize]
		all.IsTruncated = true
		all.NextContinuationToken = strconv.Itoa(skip + pageSize)
	}
	body, err := xml.Marshal(all)
	if err != nil {
		panic(err)
	}
	c.Send(Reply{Status: http.StatusOK, Body: body})
}

// DirectoryBucket is a name for which the AWS SDK signs with the keys of a session, as S3 Express wants.
const DirectoryBucket = "logs--use1-az4--x-s3"

// ExpressSessions serves bucket under the name DirectoryBucket, to clients that have called CreateSession.
func ExpressSessions(bucket string) Fault {
	const token = "a-session"
	const session = "<CreateSessionResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>" +
		"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></CreateSessionResult>"
	return Chain(checkServerKeys, func(c *Call) {
		switch {
		case c.HTTP.URL.Query().Has("session"):
			expires := time.Now().Add(5 * time.Minute).UTC().Format(time.RFC3339)
			c.Send(Reply{Status: http.StatusOK, Body: fmt.Appendf(nil, session, servers.AccessKey, servers.SecretKey, token, expires)})
		case c.Header.Get("X-Amz-S3session-Token") != token:
			c.Fail(http.StatusForbidden, "AccessDenied", "no session")
		default:
			c.Bucket = bucket
			c.Next()
		}
	})
}
