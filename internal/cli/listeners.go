package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/protocol"
)

// These are Kafka's security protocols.
var securityProtocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

var listenerNameForm = regexp.MustCompile(`^[A-Z0-9_-]{1,64}$`)

// listenerFlags are the flags of serve that say which listeners there are, and how the clients of each sign in.
// Each may be repeated, and each value may be a list with commas, which is how one variable of the environment gives several.
type listenerFlags struct {
	listen     []string
	advertise  []string
	sasl       []string
	clientAuth []string
}

// A listener is a protocol.Listener whose TLS files have not been read yet.
type listener struct {
	protocol.Listener
	// securityProtocol is "" if --listen leaves it to the other flags.
	securityProtocol string
	usesTLS          bool
}

func (f *listenerFlags) defineAddresses(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.listen, "listen", []string{"127.0.0.1:9092"},
		"an `address` for Kafka clients, as [NAME=][PROTOCOL://]host:port; may be repeated")
	flags.StringArrayVar(&f.advertise, "advertise", nil,
		"the `address` that a listener's clients are told to use, as [NAME=]host:port; may be repeated (default: --listen)")
}

func (f *listenerFlags) defineSignIn(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.clientAuth, "tls-client-auth", nil,
		"the `name` of a listener that asks for client certificates; may be repeated (default: all with TLS, given --tls-client-ca)")
	flags.StringArrayVar(&f.sasl, "sasl", nil,
		"the `mechanisms` that clients sign in by, after NAME= if for one listener: "+strings.Join(auth.Mechanisms, ", "))
}

// parse returns the listeners in the order of --listen.
func (f *listenerFlags) parse(files auth.TLSFiles) ([]*listener, error) {
	listeners, err := parseListeners(f.listen)
	if err != nil {
		return nil, err
	}
	if err := assignAdvertised(listeners, f.advertise); err != nil {
		return nil, err
	}
	if err := assignMechanisms(listeners, f.sasl); err != nil {
		return nil, err
	}
	if err := assignTLS(listeners, files); err != nil {
		return nil, err
	}
	if err := assignClientAuth(listeners, f.clientAuth, files); err != nil {
		return nil, err
	}
	return listeners, nil
}

// splitAtCommas returns the items of a flag's values, without white space around them and without empty ones.
func splitAtCommas(values ...string) (items []string) {
	for item := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// cutListenerName splits NAME=rest. Names are in upper case, as Kafka has them. The name is "" if there is none.
func cutListenerName(item string) (name, rest string) {
	name, rest, found := strings.Cut(item, "=")
	if !found {
		return "", item
	}
	return strings.ToUpper(strings.TrimSpace(name)), strings.TrimSpace(rest)
}

func findListener(listeners []*listener, name string) (*listener, error) {
	var names []string
	for _, l := range listeners {
		if l.Name == name {
			return l, nil
		}
		names = append(names, l.Name)
	}
	return nil, fmt.Errorf("no listener is named %s; --listen names %s", name, strings.Join(names, ", "))
}

func parseListeners(values []string) (listeners []*listener, err error) {
	for _, item := range splitAtCommas(values...) {
		l, err := parseListener(item)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(listeners, func(other *listener) bool { return other.Name == l.Name }) {
			return nil, fmt.Errorf("--listen %s: another listener is also named %s; give each a name of its own, as in --listen INSIDE=%s",
				item, l.Name, l.Address)
		}
		listeners = append(listeners, l)
	}
	if len(listeners) == 0 {
		return nil, errors.New("--listen must be host:port, and is empty")
	}
	return listeners, nil
}

// parseListener reads [NAME=][PROTOCOL://]host:port. A protocol stands in for a missing name, and the other way round.
func parseListener(item string) (*listener, error) {
	name, address := cutListenerName(item)
	l := &listener{}
	if scheme, rest, found := strings.Cut(address, "://"); found {
		l.securityProtocol = strings.ToUpper(scheme)
		address = rest
		if !slices.Contains(securityProtocols, l.securityProtocol) {
			return nil, fmt.Errorf("--listen %s: the protocol must be one of %s; a name goes before it, as in INSIDE=PLAINTEXT://%s",
				item, strings.Join(securityProtocols, ", "), address)
		}
	} else if slices.Contains(securityProtocols, name) {
		l.securityProtocol = name
	}
	l.Name = cmp.Or(name, l.securityProtocol, catalog.DefaultListener)
	l.Address = address

	if !listenerNameForm.MatchString(l.Name) {
		return nil, fmt.Errorf("--listen %s: a name has up to 64 letters, digits and the signs _ and -", item)
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("--listen must be host:port: %w", err)
	}
	return l, nil
}

// assignAdvertised applies --advertise. An address with no name is for the only listener, or else for the one with no name.
func assignAdvertised(listeners []*listener, values []string) error {
	unnamed := catalog.DefaultListener
	if len(listeners) == 1 {
		unnamed = listeners[0].Name
	}
	for _, item := range splitAtCommas(values...) {
		name, address := cutListenerName(item)
		l, err := findListener(listeners, cmp.Or(name, unnamed))
		switch {
		case !isReachable(address) || strings.ContainsFunc(address, unicode.IsSpace):
			return fmt.Errorf("--advertise must be a host:port that clients can use, not %q", address)
		case err != nil && name == "":
			return fmt.Errorf("--advertise %s must name its listener, as in %s=%[1]s", address, listeners[0].Name)
		case err != nil:
			return fmt.Errorf("--advertise %s: %w", item, err)
		case l.Advertise != "":
			return fmt.Errorf("--advertise gives the listener %s two addresses, %s and %s", l.Name, l.Advertise, address)
		}
		l.Advertise = address
	}

	for _, l := range listeners {
		host, _, _ := net.SplitHostPort(l.Address)
		if l.Advertise == "" && isWildcard(host) {
			return fmt.Errorf("--listen %s names no address that clients can use; add --advertise %shost:port", l.Address, l.prefix())
		}
	}
	return nil
}

// prefix returns what a flag's value begins with in order to name the listener.
func (l *listener) prefix() string {
	if l.Name == catalog.DefaultListener {
		return ""
	}
	return l.Name + "="
}

// assignMechanisms applies --sasl. Mechanisms with no name are for each listener that may have SASL and has none of its own.
func assignMechanisms(listeners []*listener, values []string) error {
	shared, err := assignNamedMechanisms(listeners, values)
	if err != nil {
		return err
	}

	sharedAreUsed := false
	for _, l := range listeners {
		needsSASL := strings.HasPrefix(l.securityProtocol, "SASL_")
		mayHaveSASL := needsSASL || l.securityProtocol == ""
		if mayHaveSASL && len(l.Mechanisms) == 0 {
			l.Mechanisms = shared
			sharedAreUsed = true
		}
		switch {
		case needsSASL && len(l.Mechanisms) == 0:
			return fmt.Errorf("the listener %s is %s, and needs --sasl %sMECHANISM", l.Name, l.securityProtocol, l.prefix())
		case !mayHaveSASL && len(l.Mechanisms) > 0:
			return fmt.Errorf("--sasl names the listener %s, which is %s; make it SASL_%[2]s", l.Name, l.securityProtocol)
		}
	}
	if len(shared) > 0 && !sharedAreUsed {
		return fmt.Errorf("--sasl %s applies to no listener, since each has either no SASL or mechanisms of its own",
			strings.Join(shared, ","))
	}
	return nil
}

// assignNamedMechanisms gives listeners the mechanisms that name them, and returns the rest.
// Within one value a name holds until the next, so that OUTSIDE=PLAIN,OAUTHBEARER gives both to OUTSIDE.
func assignNamedMechanisms(listeners []*listener, values []string) (shared []string, err error) {
	for _, value := range values {
		target := &shared
		for _, item := range splitAtCommas(value) {
			name, mechanism := cutListenerName(strings.ToUpper(item))
			if !slices.Contains(auth.Mechanisms, mechanism) {
				return nil, fmt.Errorf("--sasl takes %s", strings.Join(auth.Mechanisms, ", "))
			}
			if name != "" {
				l, err := findListener(listeners, name)
				if err != nil {
					return nil, fmt.Errorf("--sasl %s: %w", item, err)
				}
				target = &l.Mechanisms
			}
			if !slices.Contains(*target, mechanism) {
				*target = append(*target, mechanism)
			}
		}
	}
	return shared, nil
}

// assignTLS decides which listeners encrypt. One that names no protocol does if there is a certificate.
func assignTLS(listeners []*listener, files auth.TLSFiles) error {
	hasKeyPair := files.Certificate != "" && files.Key != ""
	if files != (auth.TLSFiles{}) && !hasKeyPair {
		return errors.New("TLS needs both --tls-cert and --tls-key")
	}

	for _, l := range listeners {
		needsTLS := strings.HasSuffix(l.securityProtocol, "SSL")
		if needsTLS && !hasKeyPair {
			return fmt.Errorf("the listener %s is %s, and needs --tls-cert and --tls-key", l.Name, l.securityProtocol)
		}
		l.usesTLS = needsTLS || (l.securityProtocol == "" && hasKeyPair)
	}
	return nil
}

// assignClientAuth applies --tls-client-ca, to the listeners of --tls-client-auth or else to all that encrypt.
func assignClientAuth(listeners []*listener, values []string, files auth.TLSFiles) error {
	names := splitAtCommas(values...)
	switch {
	case files.ClientCA == "" && len(names) > 0:
		return errors.New("--tls-client-auth goes with --tls-client-ca")
	case files.ClientCA == "":
		return nil
	case !slices.ContainsFunc(listeners, func(l *listener) bool { return l.usesTLS }):
		return errors.New("--tls-client-ca needs a listener that is SSL or SASL_SSL")
	}

	for _, l := range listeners {
		l.MutualTLS = l.usesTLS && len(names) == 0
	}
	for _, name := range names {
		l, err := findListener(listeners, strings.ToUpper(name))
		if err != nil {
			return fmt.Errorf("--tls-client-auth: %w", err)
		}
		if !l.usesTLS {
			return fmt.Errorf("--tls-client-auth names the listener %s, which has no TLS", l.Name)
		}
		l.MutualTLS = true
	}
	return nil
}

// isExposed reports whether the listener can be reached from other machines.
func (l *listener) isExposed() bool { return !isLoopback(l.Address) }
