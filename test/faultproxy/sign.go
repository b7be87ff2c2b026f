package faultproxy

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/yarder-project/yarder/test/servers"
)

const payloadHeader = "X-Amz-Content-Sha256"

// sign signs r as the test servers' identity.
func sign(r *http.Request) {
	r.Header.Set(payloadHeader, cmp.Or(r.Header.Get(payloadHeader), "UNSIGNED-PAYLOAD"))
	keys := aws.Credentials{AccessKeyID: servers.AccessKey, SecretAccessKey: servers.SecretKey}
	signAs(r, keys, "s3", servers.Region, time.Now())
}

func signAs(r *http.Request, keys aws.Credentials, service, region string, at time.Time) {
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(context.Background(), keys, r, r.Header.Get(payloadHeader), service, region, at); err != nil {
		panic(err)
	}
}

// The groups of authorization are the key's id, the region, the service and the names of the signed headers.
var authorization = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/([^/]+)/.*SignedHeaders=([^,]+),`)

// AccessKey returns the id of the key that signed the request, or "".
func (r Request) AccessKey() string {
	if match := authorization.FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		return match[1]
	}
	return ""
}

// CheckSignature refuses a request unless one of the keys signed it. They map ids to secrets.
func CheckSignature(keys map[string]string) Fault {
	return func(c *Call) {
		given := c.HTTP.Header.Get("Authorization")
		match := authorization.FindStringSubmatch(given)
		at, err := time.Parse("20060102T150405Z", c.HTTP.Header.Get("X-Amz-Date"))
		if match == nil || err != nil || keys[match[1]] == "" {
			c.Fail(http.StatusForbidden, "InvalidAccessKeyId", "unknown key")
			return
		}
		keyID := match[1]
		region := match[2]
		service := match[3]
		signedHeaders := match[4]

		// The signature is right if signing the same request again gives the same one.
		again := &http.Request{Method: c.HTTP.Method, URL: new(*c.HTTP.URL), Host: c.HTTP.Host, Header: http.Header{}}
		for name := range strings.SplitSeq(signedHeaders, ";") {
			if name == "content-length" {
				again.ContentLength = c.Size
			} else if name != "host" {
				again.Header[http.CanonicalHeaderKey(name)] = c.HTTP.Header.Values(name)
			}
		}
		signAs(again, aws.Credentials{AccessKeyID: keyID, SecretAccessKey: keys[keyID]}, service, region, at)
		if again.Header.Get("Authorization") != given {
			c.Fail(http.StatusForbidden, "SignatureDoesNotMatch", "wrong signature")
			return
		}
		c.Next()
	}
}
