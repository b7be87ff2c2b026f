package cli

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

func (f *serveFlags) defineSchemas(flags *pflag.FlagSet) {
	flags.StringVar(&f.Registry.Address, "schema-registry", "",
		"the `address` for a schema registry with Confluent's API, such as 127.0.0.1:8081; --http-tls-* and --http-auth apply to it")
	flags.StringVar(&f.schemaRegistryURL, "schema-registry-url", "",
		"the `URL` of another schema registry, in which tables and the console look records' schemas up: http[s]://[user:password@]host")
}

// checkSchemas makes sure that no registry is more open than the broker. The flags of security must have been checked.
func (f *serveFlags) checkSchemas() (err error) {
	if f.schemaRegistryURL != "" {
		f.RemoteSchemas, err = schema.NewRemote(f.schemaRegistryURL)
		if err != nil {
			return fmt.Errorf("--schema-registry-url: %w", err)
		}
	}
	address := f.Registry.Address
	if address == "" {
		return nil
	}
	if _, _, err := net.SplitHostPort(address); err != nil || strings.ContainsAny(address, "/@") {
		return errors.New("--schema-registry takes HOST:PORT; the URL of another registry goes in --schema-registry-url")
	}

	f.Registry.Exposed = !isLoopback(address) && !f.security.unauthenticated
	switch {
	case f.attach && f.at.IsZero():
		return errors.New("a tiered bucket holds no schemas, so --attach takes --schema-registry only with --at; use --schema-registry-url")
	case !f.http.options.Auth && f.security.Authenticates():
		return errors.New("this broker has ACLs, so --schema-registry needs --http-auth")
	case !f.http.options.Auth && f.Registry.Exposed:
		return fmt.Errorf("anyone who reaches %s could change the schemas; add --http-auth, or else --allow-unauthenticated", address)
	default:
		return f.http.checkSignIn(address, &f.security)
	}
}
