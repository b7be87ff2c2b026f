package s3

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/magiconair/properties"

	"github.com/yarder-project/yarder/internal/storage/store/credential"
)

// followKeyFile serves the keys in a Java properties file, as it is at each request.
func followKeyFile(path string, warn func(error)) *credential.Reloader[*keyCache] {
	build := func(content []byte) (*keyCache, error) {
		keys, err := parseKeyFile(content)
		if err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
		return cacheKeys(credentials.StaticCredentialsProvider{Value: keys}), nil
	}
	return &credential.Reloader[*keyCache]{Read: credential.File(path), Build: build, Warn: warn}
}

// ReadKeyFile returns the keys that a Java properties file holds now, as a Static source.
func ReadKeyFile(path string) (Credentials, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Credentials{}, err
	}
	keys, err := parseKeyFile(content)
	if err != nil {
		return Credentials{}, fmt.Errorf("%s %w", path, err)
	}
	return Credentials{Source: Static, AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, nil
}

// parseKeyFile reads the keys from a properties file. Its errors never quote the content, which is secret.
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
		AccessKeyID:     get("aws.access.key.id"),
		SecretAccessKey: get("aws.secret.access.key"),
		SessionToken:    get("aws.session.token"),
	}
	if !keys.HasKeys() {
		return aws.Credentials{}, fmt.Errorf("must set both aws.access.key.id and aws.secret.access.key")
	}
	return keys, nil
}
