package cli

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/tools/secretfile"
)

// sourceRegistryFlags name the schema registry whose schemas a migration copies.
type sourceRegistryFlags struct {
	url, passwordFile, caFile string
}

// registryFlags defines the flags for the source's schema registry. load reads their files, and returns nil if no registry is named.
func registryFlags(flags *pflag.FlagSet) (load func() (*migration.Registry, error)) {
	f := &sourceRegistryFlags{}
	flags.StringVar(&f.url, "source-schema-registry", "",
		"the `URL` of the source's schema registry, whose schemas are copied at their ids: http[s]://[user@]host")
	flags.StringVar(&f.passwordFile, "source-schema-registry-password-file", "", "a `file` with the password of that URL's user")
	flags.StringVar(&f.caFile, "source-schema-registry-ca", "", "a PEM `file` with the certificates to trust for that URL")
	return f.load
}

func (f *sourceRegistryFlags) load() (*migration.Registry, error) {
	if *f == (sourceRegistryFlags{}) {
		return nil, nil
	}
	if f.url == "" {
		return nil, errors.New("--source-schema-registry-password-file and --source-schema-registry-ca go with --source-schema-registry")
	}
	address, user, err := schema.SplitRegistryURL(f.url)
	if err != nil {
		return nil, fmt.Errorf("--source-schema-registry: %w", err)
	}
	scheme, rest, _ := strings.Cut(address, "://")
	registry := &migration.Registry{URL: f.url}

	if f.passwordFile != "" {
		if user == nil {
			return nil, errors.New("--source-schema-registry-password-file goes with a URL that names a user, as in https://user@host")
		}
		password, err := secretfile.Load(f.passwordFile)
		if err != nil {
			return nil, fmt.Errorf("--source-schema-registry-password-file: %w", err)
		}
		registry.URL = scheme + "://" + url.UserPassword(user.Username(), password).String() + "@" + rest
	}

	if f.caFile != "" {
		if scheme != "https" {
			return nil, errors.New("--source-schema-registry-ca goes with a URL that begins with https://")
		}
		registry.CA, err = readCertificates(f.caFile)
		if err != nil {
			return nil, fmt.Errorf("--source-schema-registry-ca: %w", err)
		}
	}
	return registry, nil
}

// readCertificates returns the text of a PEM file that has at least one certificate.
func readCertificates(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if !x509.NewCertPool().AppendCertsFromPEM(data) {
		return "", fmt.Errorf("%s holds no certificate in PEM", path)
	}
	return string(data), nil
}
