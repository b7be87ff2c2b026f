package properties

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const oauthBearer = "OAUTHBEARER"

// security is a client's settings for TLS and SASL, with their placeholders resolved.
type security struct {
	protocol string
	// The keys of ssl and sasl lack their prefixes.
	ssl, sasl map[string]string
	// token, if set, is used for OAUTHBEARER in place of a file.
	token string
}

// Client returns the options that make a client connect as the file's security settings say.
func (f File) Client() ([]kgo.Opt, error) {
	s, err := f.security()
	if err != nil {
		return nil, err
	}
	return s.options()
}

func (f File) security() (security, error) {
	general, generalErr := f.Under("security.")
	ssl, sslErr := f.Under("ssl.")
	saslSettings, saslErr := f.Under("sasl.")
	if err := cmp.Or(generalErr, sslErr, saslErr); err != nil {
		return security{}, err
	}
	return newSecurity(general["protocol"], ssl, saslSettings)
}

func newSecurity(protocol string, ssl, saslSettings map[string]string) (security, error) {
	protocol = strings.ToUpper(cmp.Or(strings.TrimSpace(protocol), "PLAINTEXT"))
	switch protocol {
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
		return security{protocol: protocol, ssl: ssl, sasl: saslSettings}, nil
	}
	return security{}, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
}

func (s security) usesTLS() bool  { return strings.HasSuffix(s.protocol, "SSL") }
func (s security) usesSASL() bool { return strings.HasPrefix(s.protocol, "SASL_") }

func (s security) options() (opts []kgo.Opt, err error) {
	if s.usesTLS() {
		config, err := tlsConfig(s.ssl)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	if s.usesSASL() {
		mechanism, err := s.mechanism()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func (s security) mechanism() (sasl.Mechanism, error) {
	login := jaasOptions(s.sasl["jaas.config"])
	user := login["username"]
	password := login["password"]

	var mechanism sasl.Mechanism
	name := cmp.Or(strings.TrimSpace(s.sasl["mechanism"]), "GSSAPI")
	switch name {
	case "PLAIN":
		mechanism = plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	case oauthBearer:
		return s.bearer()
	default:
		return nil, fmt.Errorf("sasl.mechanism is %.30s, and only PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER work here", name)
	}

	if user == "" || password == "" {
		return nil, errors.New(`sasl.jaas.config must hold username="…" and password="…"`)
	}
	return mechanism, nil
}

// bearer signs in with a token. One that is in a file is read again each time.
func (s security) bearer() (sasl.Mechanism, error) {
	read := func(context.Context) (oauth.Auth, error) {
		token, err := s.readToken()
		return oauth.Auth{Token: token}, err
	}
	_, err := read(context.Background())
	return oauth.Oauth(read), err
}

func (s security) readToken() (string, error) {
	if s.token != "" {
		return s.token, nil
	}
	location, err := url.Parse(strings.TrimSpace(s.sasl["oauthbearer.token.endpoint.url"]))
	if err != nil || location.Scheme != "file" {
		return "", errors.New("for OAUTHBEARER, sasl.oauthbearer.token.endpoint.url must name a file with a token, as file:///path")
	}
	token, err := readFile(cmp.Or(location.Path, location.Opaque))
	return strings.TrimSpace(string(token)), err
}

var (
	// jaasOption matches name=value, where the value is in double quotes, in single quotes, or bare.
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// jaasOptions returns the options of a JAAS login module's entry.
func jaasOptions(entry string) map[string]string {
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(entry, -1) {
		// Only one of the three forms of value has matched, and the others are empty.
		quoted := match[2] + match[3]
		bare := match[4]
		options[match[1]] = jaasEscape.ReplaceAllString(quoted, "$1") + bare
	}
	return options
}
