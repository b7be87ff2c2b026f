package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker/auth"
	webconsole "github.com/yarder-project/yarder/internal/broker/console"
)

// httpFlags are the flags of serve that secure the HTTP listener, and turn on what is off by default there.
type httpFlags struct {
	options        webconsole.Options
	files          auth.TLSFiles
	allowPlaintext bool
	// securesRegistry says that there is a schema registry, to which TLS and sign-in apply too.
	securesRegistry bool
}

func (f *httpFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.files.Certificate, "http-tls-cert", "",
		"a PEM `file` with the certificate of --http and its chain; read again when it changes")
	flags.StringVar(&f.files.Key, "http-tls-key", "", "a PEM `file` with its key")
	flags.BoolVar(&f.options.Auth, "http-auth", false,
		"have --http ask for a user's password or an OAuth token, and apply the ACLs; /healthz and /readyz stay open")
	flags.BoolVar(&f.allowPlaintext, "http-allow-plaintext", false,
		"let --http-auth take passwords and tokens without TLS beyond loopback, as behind a proxy that has TLS")
	flags.StringSliceVar(&f.options.Hosts, "http-host", nil,
		"a host `name` under which a console without --http-auth shows records, beside localhost and IP addresses; may be repeated")
	flags.BoolVar(&f.options.Pprof, "http-pprof", false, "serve Go's profiles at /debug/pprof/")
	flags.BoolVar(&f.options.Writes, "console-writes", false,
		"let the console create topics, produce records and reset groups, and engines drop tables")
}

// check refuses flags that do not go together. The address is that of --http, and security must have been checked.
func (f *httpFlags) check(address string, security *securityFlags) error {
	if address == "" {
		securesNothing := (f.hasTLS() || f.options.Auth) && !f.securesRegistry
		if securesNothing || f.options.Pprof || f.options.Writes {
			return errors.New("--http-tls-cert, --http-auth, --http-pprof and --console-writes need an address in --http")
		}
		return nil
	}
	if err := f.checkSignIn(address, security); err != nil {
		return err
	}

	f.options.Exposed = !isLoopback(address) && !security.unauthenticated
	writesOpenly := f.options.Writes && !f.options.Auth
	switch {
	case writesOpenly && security.Authenticates():
		return errors.New("this broker has ACLs, so --console-writes needs --http-auth")
	case writesOpenly && f.options.Exposed:
		return fmt.Errorf("with --console-writes, anyone who reaches %s could write; add --http-auth, or else --allow-unauthenticated", address)
	}
	return f.checkHosts(address)
}

func (f *httpFlags) hasTLS() bool { return f.files.Certificate != "" || f.files.Key != "" }

// checkSignIn checks the flags of TLS and sign-in for a listener that they apply to.
func (f *httpFlags) checkSignIn(address string, security *securityFlags) error {
	usesSASL := security.anyListener(func(l *listener) bool { return len(l.Mechanisms) > 0 })
	switch {
	case f.hasTLS() && (f.files.Certificate == "" || f.files.Key == ""):
		return errors.New("TLS for --http needs both --http-tls-cert and --http-tls-key")
	case f.options.Auth && !usesSASL:
		return errors.New("--http-auth asks for the broker's users, so it goes with --sasl")
	case f.options.Auth && !isLoopback(address) && !f.hasTLS() && !f.allowPlaintext:
		return fmt.Errorf("passwords and tokens would reach %s in the clear; "+
			"add --http-tls-cert and --http-tls-key, or else --http-allow-plaintext", address)
	default:
		return nil
	}
}

// checkHosts also adds the name in --http, if that has one.
func (f *httpFlags) checkHosts(address string) error {
	for _, host := range f.options.Hosts {
		if host == "" || strings.ContainsAny(host, ":/*") {
			return fmt.Errorf("--http-host takes a host's name, with no scheme, port or wildcard, not %q", host)
		}
	}
	if host, _, _ := net.SplitHostPort(address); host != "" {
		f.options.Hosts = append(f.options.Hosts, host)
	}
	return nil
}

// load reads the certificate.
func (f *httpFlags) load(log *slog.Logger) (options webconsole.Options, err error) {
	options = f.options
	if f.files.Key == "" {
		return options, nil
	}
	options.TLS, err = f.files.Config(log)
	if err != nil {
		return options, fmt.Errorf("TLS for --http: %w", err)
	}
	return options, nil
}
