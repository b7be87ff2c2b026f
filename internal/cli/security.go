package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/kafka/properties"
)

// minSession keeps clients from doing little else than sign in.
const minSession = time.Second

// securityFlags are the flags of serve for listeners, TLS, SASL and ACLs.
type securityFlags struct {
	protocol.Security
	listenerFlags   listenerFlags
	oauth           oauthFlags
	files           auth.TLSFiles
	principalRules  string
	usersFile       string
	unauthenticated bool

	// listeners is set by check.
	listeners []*listener
}

func (f *securityFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.files.Certificate, "tls-cert", "",
		"a PEM `file` with the broker's certificate and its chain; read again when it changes")
	flags.StringVar(&f.files.Key, "tls-key", "", "a PEM `file` with its key")
	flags.StringVar(&f.files.ClientCA, "tls-client-ca", "",
		"a PEM `file` of the authorities that clients need a certificate from")
	flags.StringVar(&f.principalRules, "tls-principal-rules", "",
		"`rules` that turn a certificate's subject into a name, as in Kafka's ssl.principal.mapping.rules")
	f.listenerFlags.defineSignIn(flags)
	flags.StringVar(&f.usersFile, "sasl-users", "",
		"a `file` of name=password lines, for users beside those that Kafka's tools add")
	spanFlag(flags, &f.MaxSession, "sasl-max-session", 0, 0,
		"how soon a client must sign in again on its connection; 0 for only when its token expires")
	f.oauth.define(flags)
	flags.StringArrayVar(&f.SuperUsers, "super-user", nil,
		"a `principal` that needs no ACL, such as User:admin; may be repeated")
	flags.BoolVar(&f.AnonymousACLs, "acls", false,
		"apply ACLs also to listeners that ask for no sign-in, whose clients are User:ANONYMOUS")
	flags.BoolVar(&f.unauthenticated, "allow-unauthenticated", false,
		"listen beyond loopback although anyone who connects can do anything, or with --acls whatever User:ANONYMOUS can")
}

func (f *securityFlags) check() (err error) {
	f.listeners, err = f.listenerFlags.parse(f.files)
	if err != nil {
		return err
	}
	f.PrincipalRules, err = auth.ParsePrincipalRules(f.principalRules)
	if err != nil {
		return fmt.Errorf("--tls-principal-rules: %w", err)
	}
	// One flag may name several principals with semicolons between them, as Kafka's super.users does.
	f.SuperUsers = strings.FieldsFunc(strings.Join(f.SuperUsers, ";"), func(r rune) bool { return r == ';' })

	offersOAuth := f.anyListener(func(l *listener) bool { return slices.Contains(l.Mechanisms, auth.OAuthBearer) })
	return cmp.Or(f.checkSignIn(), f.oauth.check(offersOAuth), f.checkSuperUsers(), f.checkExposure())
}

func (f *securityFlags) anyListener(is func(*listener) bool) bool {
	return slices.ContainsFunc(f.listeners, is)
}

// Authenticates reports whether any listener asks its clients who they are, or has ACLs switched on. It follows check.
func (f *securityFlags) Authenticates() bool {
	return f.anyListener(func(l *listener) bool { return f.ChecksACLs(l.Listener) })
}

// checkSignIn refuses flags that no listener would use.
func (f *securityFlags) checkSignIn() error {
	usesSASL := f.anyListener(func(l *listener) bool { return len(l.Mechanisms) > 0 })
	namesByCertificate := f.anyListener(func(l *listener) bool { return l.MutualTLS && len(l.Mechanisms) == 0 })
	switch {
	case f.usersFile != "" && !usesSASL:
		return errors.New("--sasl-users goes with --sasl")
	case f.MaxSession > 0 && !usesSASL:
		return errors.New("--sasl-max-session goes with --sasl")
	case f.MaxSession > 0 && f.MaxSession < minSession:
		return fmt.Errorf("--sasl-max-session must be 0, or at least %s", minSession)
	case len(f.PrincipalRules) > 0 && !namesByCertificate:
		return errors.New("--tls-principal-rules needs a listener that asks for client certificates and has no SASL")
	}
	return nil
}

func (f *securityFlags) checkSuperUsers() error {
	hasSignIn := f.anyListener((*listener).Authenticates)
	// The first ACLs can also be added through a listener that checks none.
	hasOpenListener := f.anyListener(func(l *listener) bool { return !f.ChecksACLs(l.Listener) })
	isNoPrincipal := func(name string) bool { return !strings.HasPrefix(name, "User:") }
	switch {
	case len(f.SuperUsers) == 0 && hasSignIn && !hasOpenListener:
		return errors.New("--sasl or --tls-client-ca turns ACLs on, and goes with a --super-user who can add the first ones")
	case len(f.SuperUsers) > 0 && !f.Authenticates():
		return errors.New("--super-user goes with --sasl, --tls-client-ca or --acls, which turn ACLs on")
	case slices.ContainsFunc(f.SuperUsers, isNoPrincipal):
		return errors.New("--super-user takes a principal, such as User:admin or User:CN=admin,O=Example")
	}
	return nil
}

// checkExposure refuses to let strangers in from other machines, unless the operator has said so.
func (f *securityFlags) checkExposure() error {
	risk := "read and delete everything"
	if f.AnonymousACLs {
		risk = "do whatever User:ANONYMOUS can"
	}
	for _, l := range f.listeners {
		if l.isExposed() && !l.Authenticates() && !f.unauthenticated {
			return fmt.Errorf("anyone who reaches %s could %s; add --sasl or --tls-client-ca, or else --allow-unauthenticated",
				l.Address, risk)
		}
	}
	return nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// load reads the certificates and the users' file, and gives config its listeners and its security.
func (f *securityFlags) load(config *broker.Config, log *slog.Logger) (err error) {
	for _, l := range f.listeners {
		if err := f.loadTLS(l, log); err != nil {
			return fmt.Errorf("TLS: %w", err)
		}
		config.Listeners = append(config.Listeners, l.Listener)
	}
	f.warnOfRisks(config.Database != nil, log)

	config.Security = f.Security
	if f.usersFile != "" {
		config.Security.Users, err = readUsers(f.usersFile)
		if err != nil {
			return fmt.Errorf("--sasl-users: %w", err)
		}
	}
	config.Security.Issuer, err = f.oauth.load(log)
	return err
}

func (f *securityFlags) loadTLS(l *listener, log *slog.Logger) (err error) {
	if !l.usesTLS {
		return nil
	}
	files := f.files
	if !l.MutualTLS {
		files.ClientCA = ""
	}
	l.TLS, err = files.Config(log.With("listener", l.Name))
	return err
}

// warnOfRisks logs what is allowed, but is more often a mistake than not.
func (f *securityFlags) warnOfRisks(clustered bool, log *slog.Logger) {
	for _, l := range f.listeners {
		switch {
		case !l.isExposed():
		case l.Authenticates() && !l.usesTLS:
			log.Warn("without TLS, records cross the network in the clear, and so do PLAIN's passwords and OAuth's tokens",
				"listener", l.Name)
		case !f.ChecksACLs(l.Listener) && f.anyListener((*listener).Authenticates):
			log.Warn("without --acls, the clients of this listener can do anything, such as change the others' ACLs", "listener", l.Name)
		}
	}

	isLocal := func(l *listener) bool { return isLoopback(cmp.Or(l.Advertise, l.Address)) }
	if clustered && isLocal(f.listeners[0]) && f.anyListener(func(l *listener) bool { return !isLocal(l) }) {
		log.Warn("a cluster tells brokers apart by their first listener's address, and this one's is on loopback; " +
			"if the brokers are on several machines, put another --listen first")
	}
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
