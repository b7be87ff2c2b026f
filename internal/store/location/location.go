// Package location reads store URLs, and opens the buckets that they name.
package location

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/store/dir"
	"github.com/yarder-project/yarder/internal/store/s3"
)

// A Location is a prefix in a bucket, or a directory.
type Location struct {
	S3     *s3.Config
	Dir    string
	Prefix string
}

// Parse reads s3://bucket/prefix?endpoint=URL&region=R&path-style=true, file:///dir
// or a plain path. Its errors never repeat text, which may hold a password.
func Parse(text string) (Location, error) {
	if text == "" {
		return Location{}, errors.New("it is empty")
	} else if !strings.Contains(text, "://") {
		if scheme, _, _ := strings.Cut(text, ":"); scheme == "s3" || scheme == "file" {
			return Location{}, fmt.Errorf("a URL begins with %s://", scheme)
		}
		return Location{Dir: text}, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Fragment != "" {
		return Location{}, errors.New("it is not a URL such as s3://bucket/prefix")
	}
	options, err := url.ParseQuery(u.RawQuery)
	switch {
	case u.User != nil:
		return Location{}, errors.New("credentials do not go in the URL; use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role")
	case err != nil:
		return Location{}, errors.New("its options are not of the form name=value&name=value")
	case u.Scheme == "file" && (u.Host != "" && u.Host != "localhost" || u.Path == "" || len(options) > 0):
		return Location{}, errors.New("a directory's URL is file:///absolute/path")
	case u.Scheme == "file":
		return Location{Dir: u.Path}, nil
	case u.Scheme != "s3":
		return Location{}, fmt.Errorf("%.20s:// is not a kind of store; use s3://, file:// or a path", u.Scheme)
	case u.Host == "" || u.Port() != "":
		return Location{}, errors.New("s3:// is followed by a bucket's name; a server goes in ?endpoint=URL")
	}
	l := Location{}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		l.Prefix = prefix + "/"
	}
	l.S3, err = parseS3(u.Host, options)
	return l, err
}

func parseS3(bucket string, options url.Values) (c *s3.Config, err error) {
	c = &s3.Config{Bucket: bucket, Region: cmp.Or(options.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1")}
	for name := range options {
		switch value := options.Get(name); name {
		case "region":
		case "endpoint":
			if c.Endpoint = value; s3.CheckEndpoint(value) != nil {
				return nil, fmt.Errorf("endpoint %w", s3.CheckEndpoint(value))
			}
		case "path-style":
			if c.PathStyle, err = strconv.ParseBool(value); err != nil {
				return nil, errors.New("path-style must be true or false")
			}
		default:
			return nil, fmt.Errorf("%.30q is not an option; those of s3:// are endpoint, region and path-style", name)
		}
	}
	return c, nil
}

// Open returns the bucket. It sends no request. With create, a missing directory is made.
func (l Location) Open(ctx context.Context, create bool) (store.Bucket, error) {
	if l.S3 != nil {
		bucket, err := s3.Open(ctx, *l.S3)
		if err != nil {
			return nil, err
		}
		return store.Under(bucket, l.Prefix), nil
	}
	if create {
		if err := os.MkdirAll(l.Dir, 0o750); err != nil {
			return nil, err
		}
	}
	bucket, err := dir.Open(l.Dir)
	if err != nil {
		return nil, err
	}
	return bucket, nil
}
