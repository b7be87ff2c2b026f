package s3

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/magiconair/properties"
)

const maxKeyFile = 1 << 20

// A keyFile serves the keys in a Java properties file, as it is at each request.
// Reading it costs microseconds, and no change can be missed however it is made.
type keyFile struct {
	path string
	warn func(error)

	mu        sync.Mutex
	content   []byte
	keys      aws.Credentials
	complaint string // the last one given to warn
}

func openKeyFile(path string, warn func(error)) (*keyFile, error) {
	f := &keyFile{path: path, warn: warn}
	return f, f.reload()
}

// Retrieve returns the newest good keys. A file caught in the middle of a rewrite
// must not fail requests, so the keys that it held before stay in use.
func (f *keyFile) Retrieve(context.Context) (aws.Credentials, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.reload(); err == nil {
		f.complaint = ""
	} else if err.Error() != f.complaint && f.warn != nil {
		f.complaint = err.Error()
		f.warn(err)
	}
	return f.keys, nil
}

func (f *keyFile) reload() error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	switch {
	case err != nil:
		return err
	case len(content) > maxKeyFile:
		return fmt.Errorf("%s is larger than 1 MiB", f.path)
	case f.keys.HasKeys() && bytes.Equal(content, f.content):
		return nil
	}
	keys, err := parseKeyFile(content)
	if err != nil {
		return fmt.Errorf("%s %w", f.path, err)
	}
	f.content, f.keys = content, keys
	return nil
}

// parseKeyFile never repeats any of content in an error.
func parseKeyFile(content []byte) (aws.Credentials, error) {
	if bytes.IndexByte(content, 0) >= 0 {
		return aws.Credentials{}, fmt.Errorf("is not ASCII or UTF-8 text (was it saved as UTF-16?)")
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	// The library does not continue a line that ends in a backslash and CRLF.
	content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	values, err := loader.LoadBytes(bytes.TrimPrefix(content, []byte("\ufeff")))
	if err != nil {
		return aws.Credentials{}, fmt.Errorf("is not a Java properties file")
	}
	get := func(name string) string {
		return strings.TrimSpace(values.GetString("rsm.config.storage."+name, values.GetString(name, "")))
	}
	keys := aws.Credentials{
		AccessKeyID: get("aws.access.key.id"), SecretAccessKey: get("aws.secret.access.key"), SessionToken: get("aws.session.token"),
	}
	if !keys.HasKeys() {
		return aws.Credentials{}, fmt.Errorf("must set both aws.access.key.id and aws.secret.access.key")
	}
	return keys, nil
}
