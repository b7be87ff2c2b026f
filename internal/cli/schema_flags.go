package cli

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/tools/secretfile"
)

// remoteRegistryFlags name another schema registry.
type remoteRegistryFlags struct {
	url, passwordFile string
}

func (f remoteRegistryFlags) source() (schema.Source, error) {
	address := f.url
	if f.passwordFile != "" {
		parsed, err := url.Parse(address)
		if err != nil || parsed.User == nil {
			return nil, errors.New("--schema-registry-password-file goes with a --schema-registry-url that names a user, as in https://user@host")
		}
		password, err := secretfile.Load(f.passwordFile)
		if err != nil {
			return nil, fmt.Errorf("--schema-registry-password-file: %w", err)
		}
		parsed.User = url.UserPassword(parsed.User.Username(), password)
		address = parsed.String()
	}
	source, err := schema.NewRemote(address)
	if err != nil {
		return nil, fmt.Errorf("--schema-registry-url: %w", err)
	}
	return source, nil
}

func (f *serveFlags) defineSchemas(flags *pflag.FlagSet) {
	flags.StringVar(&f.Registry.Address, "schema-registry", "",
		"the `address` for a schema registry with Confluent's API, such as 127.0.0.1:8081; --http-tls-* and --http-auth apply to it")
	flags.StringVar(&f.remoteRegistry.url, "schema-registry-url", "",
		"the `URL` of another schema registry, in which tables and the console look records' schemas up: http[s]://[user@]host")
	flags.StringVar(&f.remoteRegistry.passwordFile, "schema-registry-password-file", "", "a `file` with the password of that URL's user")
}

// checkSchemas makes sure that no registry is more open than the broker. The flags of security must have been checked.
func (f *serveFlags) checkSchemas() (err error) {
	if f.remoteRegistry != (remoteRegistryFlags{}) {
		f.RemoteSchemas, err = f.remoteRegistry.source()
		if err != nil {
			return err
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
