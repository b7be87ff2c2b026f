package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/kafka/properties"
)

// securityFlags are the flags of serve for TLS, SASL and ACLs.
type securityFlags struct {
	protocol.Security
	files           auth.TLSFiles
	usersFile       string
	unauthenticated bool
	// exposed says that the listener can be reached from other machines.
	exposed bool
}

func (f *securityFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.files.Certificate, "tls-cert", "",
		"a PEM `file` with the broker's certificate and its chain; read again when it changes")
	flags.StringVar(&f.files.Key, "tls-key", "", "a PEM `file` with its key")
	flags.StringVar(&f.files.ClientCA, "tls-client-ca", "",
		"a PEM `file` of the authorities that every client needs a certificate from")
	flags.StringSliceVar(&f.Mechanisms, "sasl", nil, "the `mechanisms` that clients sign in by: "+strings.Join(auth.Mechanisms, ", "))
	flags.StringVar(&f.usersFile, "sasl-users", "",
		"a `file` of name=password lines, for users beside those that Kafka's tools add")
	flags.StringArrayVar(&f.SuperUsers, "super-user", nil,
		"a `principal` that needs no ACL, such as User:admin; may be repeated")
	flags.BoolVar(&f.unauthenticated, "allow-unauthenticated", false,
		"listen beyond loopback although anyone who connects can do anything")
}

func (f *securityFlags) check(listen string) error {
	for i, mechanism := range f.Mechanisms {
		f.Mechanisms[i] = strings.ToUpper(strings.TrimSpace(mechanism))
		if !slices.Contains(auth.Mechanisms, f.Mechanisms[i]) {
			return fmt.Errorf("--sasl takes %s", strings.Join(auth.Mechanisms, ", "))
		}
	}
	// One flag may name several principals with semicolons between them, as Kafka's super.users does.
	f.SuperUsers = strings.FieldsFunc(strings.Join(f.SuperUsers, ";"), func(r rune) bool { return r == ';' })
	f.MutualTLS = f.files.ClientCA != ""
	f.exposed = !isLoopback(listen)

	wantsTLS := f.files.Certificate != "" || f.files.Key != "" || f.MutualTLS
	hasKeyPair := f.files.Certificate != "" && f.files.Key != ""
	isNoPrincipal := func(name string) bool { return !strings.HasPrefix(name, "User:") }
	switch {
	case wantsTLS && !hasKeyPair:
		return errors.New("TLS needs both --tls-cert and --tls-key")
	case f.usersFile != "" && len(f.Mechanisms) == 0:
		return errors.New("--sasl-users goes with --sasl")
	case f.Authenticates() != (len(f.SuperUsers) > 0):
		return errors.New("--sasl or --tls-client-ca turns ACLs on, and goes with a --super-user who can add the first ones")
	case slices.ContainsFunc(f.SuperUsers, isNoPrincipal):
		return errors.New("--super-user takes a principal, such as User:admin or User:CN=admin,O=Example")
	case f.exposed && !f.Authenticates() && !f.unauthenticated:
		return fmt.Errorf("anyone who reaches %s could read and delete everything; "+
			"add --sasl or --tls-client-ca, or else --allow-unauthenticated", listen)
	}
	return nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// load reads the certificates and the users' file.
func (f *securityFlags) load(log *slog.Logger) (security protocol.Security, err error) {
	security = f.Security
	if f.files.Key != "" {
		security.TLS, err = f.files.Config(log)
		if err != nil {
			return security, fmt.Errorf("TLS: %w", err)
		}
	} else if f.exposed && f.Authenticates() {
		log.Warn("without --tls-cert, records cross the network in the clear, and with PLAIN so do passwords")
	}

	if f.usersFile != "" {
		security.Users, err = readUsers(f.usersFile)
		if err != nil {
			return security, fmt.Errorf("--sasl-users: %w", err)
		}
	}
	return security, nil
}

func readUsers(path string) (users []auth.Credential, err error) {
	file, err := properties.LoadUTF8(path)
	if err != nil {
		return nil, err
	}
	if len(file) == 0 {
		return nil, fmt.Errorf("%s names no user", path)
	}

	for user, password := range file {
		password = strings.TrimSpace(password)
		if password == "" {
			return nil, fmt.Errorf("%s has a line that is not name=password", path)
		}
		credentials, err := auth.FromPassword(user, password)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		users = append(users, credentials...)
	}
	return users, nil
}
