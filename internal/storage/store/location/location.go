// Package location reads store URLs, and opens the buckets that they name. It is where each kind of store is registered.
//
// A URL may hold a password by mistake, so no error of this package repeats one.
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

// optionsByScheme lists the kinds of bucket, and the options that may follow the ? in the URL of each.
var optionsByScheme = map[string][]string{
	"s3":     {"endpoint", "region", "path-style"},
	"gs":     {"endpoint", "anonymous"},
	"azblob": {"endpoint", "account", "api-version"},
}

// Parse reads a URL as docs/stores.md describes them, or a plain path.
// Its errors never repeat text, which may hold a password.
func Parse(text string) (Location, error) {
	if text == "" {
		return Location{}, errors.New("it is empty")
	}
	if !strings.Contains(text, "://") {
		return parsePath(text)
	}

	u, err := url.Parse(text)
	if err != nil || u.Fragment != "" {
		return Location{}, errors.New("it is not a URL such as s3://bucket/prefix")
	}
	if u.User != nil {
		return Location{}, errors.New("credentials do not go in the URL; use the cloud's usual environment variables, files or identities")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return Location{}, errors.New("its options are not of the form name=value&name=value")
	}

	if u.Scheme == "file" {
		return parseFileURL(u, query)
	}
	return parseBucket(u, query)
}

// parsePath takes text for a directory, unless it looks like a mistyped URL such as s3:/bucket.
func parsePath(text string) (Location, error) {
	scheme, _, hasColon := strings.Cut(text, ":")
	isScheme := scheme == "file" || optionsByScheme[scheme] != nil
	if hasColon && isScheme {
		return Location{}, fmt.Errorf("a URL begins with %s://", scheme)
	}
	return Location{Dir: text}, nil
}

func parseFileURL(u *url.URL, query url.Values) (Location, error) {
	onThisMachine := u.Host == "" || u.Host == "localhost"
	if !onThisMachine || u.Path == "" || len(query) > 0 {
		return Location{}, errors.New("a directory's URL is file:///absolute/path")
	}
	return Location{Dir: u.Path}, nil
}

func parseBucket(u *url.URL, query url.Values) (Location, error) {
	options := optionsByScheme[u.Scheme]
	if options == nil {
		return Location{}, fmt.Errorf("%.20s:// is not a kind of store; use s3://, gs://, azblob://, file:// or a path", u.Scheme)
	}
	if u.Host == "" || u.Port() != "" {
		return Location{}, fmt.Errorf("%s:// is followed by a bucket's name; a server goes in ?endpoint=URL", u.Scheme)
	}
	for name := range query {
		if !slices.Contains(options, name) {
			return Location{}, fmt.Errorf("%.30q is not an option; those of %s:// are %s", name, u.Scheme, strings.Join(options, ", "))
		}
		if err := checkOption(name, query.Get(name)); err != nil {
			return Location{}, fmt.Errorf("%s %w", name, err)
		}
	}

	var l Location
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		l.Prefix = prefix + "/"
	}
	switch u.Scheme {
	case "s3":
		l.S3 = s3Config(u.Host, query)
	case "gs":
		l.GCS = gcsConfig(u.Host, query)
	case "azblob":
		l.Azure = azureConfig(u.Host, query)
	}
	return l, nil
}

func checkOption(name, value string) error {
	switch name {
	case "endpoint":
		return web.CheckEndpoint(value)
	case "api-version":
		return azure.CheckAPIVersion(value)
	case "path-style", "anonymous":
		if _, err := strconv.ParseBool(value); err != nil {
			return errors.New("must be true or false")
		}
	}
	return nil
}

// boolOption returns an option that has passed checkOption, or false if it is absent.
func boolOption(query url.Values, name string) bool {
	value, _ := strconv.ParseBool(query.Get(name))
	return value
}

func s3Config(bucket string, query url.Values) *s3.Config {
	return &s3.Config{
		Bucket:    bucket,
		Region:    cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1"),
		Endpoint:  query.Get("endpoint"),
		PathStyle: boolOption(query, "path-style"),
	}
}

func gcsConfig(bucket string, query url.Values) *gcs.Config {
	endpoint := query.Get("endpoint")

	// Google's own clients heed this variable too, and send no credentials to an emulator.
	emulator := os.Getenv("STORAGE_EMULATOR_HOST")
	if emulator != "" && endpoint == "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		return &gcs.Config{Bucket: bucket, Endpoint: emulator}
	}

	return &gcs.Config{
		Bucket:      bucket,
		Endpoint:    endpoint,
		Credentials: gcs.Credentials{Default: !boolOption(query, "anonymous")},
	}
}

func azureConfig(container string, query url.Values) *azure.Config {
	config := &azure.Config{
		Container:  container,
		Endpoint:   query.Get("endpoint"),
		Account:    cmp.Or(query.Get("account"), os.Getenv("AZURE_STORAGE_ACCOUNT")),
		Key:        os.Getenv("AZURE_STORAGE_KEY"),
		SAS:        os.Getenv("AZURE_STORAGE_SAS_TOKEN"),
		APIVersion: query.Get("api-version"),
	}
	// A connection string also names the account and its endpoint, so it must not override a URL that does.
	if !query.Has("endpoint") && !query.Has("account") {
		config.ConnectionString = os.Getenv("AZURE_STORAGE_CONNECTION_STRING")
	}
	return config
}

// Open returns the part of the bucket that is under the prefix. It sends no request.
// If create is set, a missing directory is made.
func (l Location) Open(ctx context.Context, create bool) (store.Bucket, error) {
	isDirectory := l.Network() == nil
	if create && isDirectory {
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

// Whole returns the whole bucket, ignoring the prefix. Unlike the result of Open, it keeps the optional interfaces of
// its kind of store, such as store.RuleLister.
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
