package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/tools/secretfile"
)

// icebergFlags are the flags of serve that put tables in another's Iceberg catalog.
type icebergFlags struct {
	url            string
	properties     []string
	tokenFile      string
	credentialFile string
}

func (f *icebergFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "iceberg-catalog", "",
		"the `URL` of an Iceberg REST catalog for table topics (default: the built-in one, at /iceberg on --http)")
	flags.StringArrayVar(&f.properties, "iceberg-catalog-property", nil,
		"a `name=value` for that catalog's client, such as warehouse=lake; may be repeated")
	flags.StringVar(&f.tokenFile, "iceberg-catalog-token-file", "", "a `file` with a bearer token for that catalog")
	flags.StringVar(&f.credentialFile, "iceberg-catalog-credential-file", "", "a `file` with an OAuth client's ID:SECRET for that catalog")
}

// check refuses flags that do not go together, and fills in the Config.
func (f *icebergFlags) check(serve *broker.Config) error {
	if f.url == "" {
		if len(f.properties) > 0 || f.tokenFile != "" || f.credentialFile != "" {
			return errors.New("--iceberg-catalog-property, -token-file and -credential-file go with --iceberg-catalog")
		}
		return nil
	}

	config := &warehouse.OutsideConfig{
		URL:        f.url,
		Properties: map[string]string{},
		Token:      secretIn("--iceberg-catalog-token-file", f.tokenFile),
		Credential: secretIn("--iceberg-catalog-credential-file", f.credentialFile),
	}
	for _, property := range f.properties {
		name, value, ok := strings.Cut(property, "=")
		if !ok {
			return errors.New("--iceberg-catalog-property takes name=value")
		}
		config.Properties[name] = value
	}
	if err := config.Check(); err != nil {
		return fmt.Errorf("--iceberg-catalog: %w", err)
	}

	// A file that is missing should stop the start, and not only the first table.
	for _, read := range []func() (string, error){config.Token, config.Credential} {
		if read == nil {
			continue
		}
		if _, err := read(); err != nil {
			return err
		}
	}
	serve.IcebergCatalog = config
	return nil
}

// secretIn returns a function that reads a file anew each time, or nil if there is no path.
func secretIn(flag, path string) func() (string, error) {
	if path == "" {
		return nil
	}
	return func() (string, error) {
		secret, err := secretfile.Load(path)
		if err != nil {
			return "", fmt.Errorf("%s: %w", flag, err)
		}
		return secret, nil
	}
}
