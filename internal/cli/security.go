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

type securityFlags struct {
	protocol.Security
	files           auth.TLSFiles
	usersFile       string
	unauthenticated bool
	exposed         bool
}

func (f *securityFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.files.Certificate, "tls-cert", "", "a PEM `file` with the broker's certificate and its chain; read again when it changes")
	flags.StringVar(&f.files.Key, "tls-key", "", "a PEM `file` with its key")
	flags.StringVar(&f.files.ClientCA, "tls-client-ca", "", "a PEM `file` of the authorities that every client needs a certificate from")
	flags.StringSliceVar(&f.Mechanisms, "sasl", nil, "the `mechanisms` that clients sign in by: "+strings.Join(auth.Mechanisms, ", "))
	flags.StringVar(&f.usersFile, "sasl-users", "", "a `file` of name=password lines, for users beside those that Kafka's tools add")
	flags.StringArrayVar(&f.SuperUsers, "super-user", nil, "a `principal` that needs no ACL, such as User:admin; may be repeated")
	flags.BoolVar(&f.unauthenticated, "allow-unauthenticated", false, "listen beyond loopback although anyone who connects can do anything")
}

func (f *securityFlags) check(listen string) error {
	for i, mechanism := range f.Mechanisms {
		if f.Mechanisms[i] = strings.ToUpper(strings.TrimSpace(mechanism)); !slices.Contains(auth.Mechanisms, f.Mechanisms[i]) {
			return fmt.Errorf("--sasl takes %s", strings.Join(auth.Mechanisms, ", "))
		}
	}
	f.SuperUsers = strings.FieldsFunc(strings.Join(f.SuperUsers, ";"), func(r rune) bool { return r == ';' }) // as in Kafka's super.users
	host, _, _ := net.SplitHostPort(listen)
	f.MutualTLS, f.exposed = f.files.ClientCA != "", host != "localhost" && !net.ParseIP(host).IsLoopback()
	switch {
	case (f.files.Certificate == "") != (f.files.Key == ""), f.MutualTLS && f.files.Key == "":
		return errors.New("TLS needs both --tls-cert and --tls-key")
	case f.usersFile != "" && len(f.Mechanisms) == 0:
		return errors.New("--sasl-users goes with --sasl")
	case f.Authenticates() != (len(f.SuperUsers) > 0):
		return errors.New("--sasl or --tls-client-ca turns ACLs on, and goes with a --super-user who can add the first ones")
	case slices.ContainsFunc(f.SuperUsers, func(principal string) bool { return !strings.HasPrefix(principal, "User:") }):
		return errors.New("--super-user takes a principal, such as User:admin or User:CN=admin,O=Example")
	case f.exposed && !f.Authenticates() && !f.unauthenticated:
		return fmt.Errorf("anyone who reaches %s could read and delete everything; add --sasl or --tls-client-ca, or else --allow-unauthenticated", listen)
	}
	return nil
}

func (f *securityFlags) load(log *slog.Logger) (s protocol.Security, err error) {
	if s = f.Security; f.files.Key != "" {
		if s.TLS, err = f.files.Config(log); err != nil {
			return s, fmt.Errorf("TLS: %w", err)
		}
	} else if f.exposed && f.Authenticates() {
		log.Warn("without --tls-cert, records cross the network in the clear, and with PLAIN so do passwords")
	}
	if f.usersFile != "" {
		if s.Users, err = readUsers(f.usersFile); err != nil {
			return s, fmt.Errorf("--sasl-users: %w", err)
		}
	}
	return s, nil
}

func readUsers(path string) (users []auth.Credential, err error) {
	file, err := properties.LoadUTF8(path)
	if err != nil {
		return nil, err
	} else if len(file) == 0 {
		return nil, fmt.Errorf("%s names no user", path)
	}
	for user, password := range file {
		if password = strings.TrimSpace(password); password == "" {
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
