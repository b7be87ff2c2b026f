// Package location reads store URLs, and opens the buckets that they name.
package location

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/azure"
	"github.com/yarder-project/yarder/internal/storage/store/dir"
	"github.com/yarder-project/yarder/internal/storage/store/gcs"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// A Location is a prefix in a bucket, or a directory.
type Location struct {
	// One of these is set.
	S3    *s3.Config
	GCS   *gcs.Config
	Azure *azure.Config
	Dir   string

	Prefix string
}

// Network returns how the store is reached, for the caller to set, or nil for a directory.
func (l Location) Network() *web.Network {
	switch {
	case l.S3 != nil:
		return &l.S3.Network
	case l.GCS != nil:
		return &l.GCS.Network
	case l.Azure != nil:
		return &l.Azure.Network
	}
	return nil
}

// options lists what may follow the ? in each kind of URL.
var options = map[string][]string{
	"s3":     {"endpoint", "region", "path-style"},
	"gs":     {"endpoint", "anonymous"},
	"azblob": {"endpoint", "account", "api-version"},
	"file":   nil,
}

// Parse reads a URL as docs/stores.md describes them, or a plain path.
// Its errors never repeat text, which may hold a password.
func Parse(text string) (Location, error) {
	if text == "" {
		return Location{}, errors.New("it is empty")
	} else if !strings.Contains(text, "://") {
		if scheme, _, _ := strings.Cut(text, ":"); strings.Contains(text, ":") && (options[scheme] != nil || scheme == "file") {
			return Location{}, fmt.Errorf("a URL begins with %s://", scheme)
		}
		return Location{Dir: text}, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Fragment != "" {
		return Location{}, errors.New("it is not a URL such as s3://bucket/prefix")
	}
	query, err := url.ParseQuery(u.RawQuery)
	switch {
	case u.User != nil:
		return Location{}, errors.New("credentials do not go in the URL; use the cloud's usual environment variables, files or identities")
	case err != nil:
		return Location{}, errors.New("its options are not of the form name=value&name=value")
	case u.Scheme == "file" && (u.Host != "" && u.Host != "localhost" || u.Path == "" || len(query) > 0):
		return Location{}, errors.New("a directory's URL is file:///absolute/path")
	case u.Scheme == "file":
		return Location{Dir: u.Path}, nil
	case options[u.Scheme] == nil:
		return Location{}, fmt.Errorf("%.20s:// is not a kind of store; use s3://, gs://, azblob://, file:// or a path", u.Scheme)
	case u.Host == "" || u.Port() != "":
		return Location{}, fmt.Errorf("%s:// is followed by a bucket's name; a server goes in ?endpoint=URL", u.Scheme)
	}
	return parseBucket(u, query)
}

func parseBucket(u *url.URL, query url.Values) (l Location, err error) {
	flags := map[string]bool{}
	for name := range query {
		switch {
		case !slices.Contains(options[u.Scheme], name):
			return l, fmt.Errorf("%.30q is not an option; those of %s:// are %s", name, u.Scheme, strings.Join(options[u.Scheme], ", "))
		case name == "endpoint":
			err = web.CheckEndpoint(query.Get(name))
		case name == "api-version":
			err = azure.CheckAPIVersion(query.Get(name))
		case name == "path-style", name == "anonymous":
			if flags[name], err = strconv.ParseBool(query.Get(name)); err != nil {
				err = errors.New("must be true or false")
			}
		}
		if err != nil {
			return l, fmt.Errorf("%s %w", name, err)
		}
	}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		l.Prefix = prefix + "/"
	}
	switch endpoint := query.Get("endpoint"); u.Scheme {
	case "s3":
		region := cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1")
		l.S3 = &s3.Config{Bucket: u.Host, Region: region, Endpoint: endpoint, PathStyle: flags["path-style"]}
	case "gs":
		l.GCS = &gcs.Config{Bucket: u.Host, Endpoint: endpoint, Credentials: gcs.Credentials{Default: !flags["anonymous"]}}
		if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" && endpoint == "" { // as in Google's own clients
			if l.GCS.Endpoint, l.GCS.Credentials.Default = emulator, false; !strings.Contains(emulator, "://") {
				l.GCS.Endpoint = "http://" + emulator
			}
		}
	default:
		l.Azure = &azure.Config{
			Container: u.Host, Endpoint: endpoint, Account: cmp.Or(query.Get("account"), os.Getenv("AZURE_STORAGE_ACCOUNT")),
			Key: os.Getenv("AZURE_STORAGE_KEY"), SAS: os.Getenv("AZURE_STORAGE_SAS_TOKEN"),
			APIVersion: query.Get("api-version"),
		}
		if !query.Has("endpoint") && !query.Has("account") { // it says where the account is too
			l.Azure.ConnectionString = os.Getenv("AZURE_STORAGE_CONNECTION_STRING")
		}
	}
	return l, nil
}

// Open returns the part of the bucket that is under the prefix. It sends no request. With create, a missing directory is made.
func (l Location) Open(ctx context.Context, create bool) (store.Bucket, error) {
	if create && l.Network() == nil {
		if err := os.MkdirAll(l.Dir, 0o750); err != nil {
			return nil, err
		}
	}
	bucket, err := l.Whole(ctx)
	if err != nil {
		return nil, err
	}
	return store.Under(bucket, l.Prefix), nil
}

// Whole returns the whole bucket, with all that its kind of store can tell.
func (l Location) Whole(ctx context.Context) (store.Bucket, error) {
	switch {
	case l.S3 != nil:
		return s3.Open(ctx, *l.S3)
	case l.GCS != nil:
		return gcs.Open(ctx, *l.GCS)
	case l.Azure != nil:
		return azure.Open(*l.Azure)
	}
	return dir.Open(l.Dir)
}
