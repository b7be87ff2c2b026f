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

// Client returns the options that make a client connect as the file's security settings say.
func (f File) Client() (opts []kgo.Opt, err error) {
	security, securityErr := f.Under("security.")
	ssl, sslErr := f.Under("ssl.")
	saslSettings, saslErr := f.Under("sasl.")
	if err := cmp.Or(securityErr, sslErr, saslErr); err != nil {
		return nil, err
	}

	protocol := strings.ToUpper(cmp.Or(strings.TrimSpace(security["protocol"]), "PLAINTEXT"))
	transport, authenticated := strings.CutPrefix(protocol, "SASL_")
	if transport != "SSL" && transport != "PLAINTEXT" {
		return nil, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
	}

	if transport == "SSL" {
		config, err := tlsConfig(ssl)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	if authenticated {
		mechanism, err := saslMechanism(saslSettings)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

// saslMechanism reads the sasl.* settings, whose keys lack that prefix.
func saslMechanism(settings map[string]string) (sasl.Mechanism, error) {
	login := jaasOptions(settings["jaas.config"])
	user := login["username"]
	password := login["password"]

	var mechanism sasl.Mechanism
	name := cmp.Or(strings.TrimSpace(settings["mechanism"]), "GSSAPI")
	switch name {
	case "PLAIN":
		mechanism = plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	case "OAUTHBEARER":
		return tokenFromFile(strings.TrimSpace(settings["oauthbearer.token.endpoint.url"]))
	default:
		return nil, fmt.Errorf("sasl.mechanism is %.30s, and only PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER work here", name)
	}

	if user == "" || password == "" {
		return nil, errors.New(`sasl.jaas.config must hold username="…" and password="…"`)
	}
	return mechanism, nil
}

// tokenFromFile signs in with the token that a file: URL names, and reads it again each time.
func tokenFromFile(endpoint string) (sasl.Mechanism, error) {
	location, err := url.Parse(endpoint)
	if err != nil || location.Scheme != "file" {
		return nil, errors.New("for OAUTHBEARER, sasl.oauthbearer.token.endpoint.url must name a file with a token, as file:///path")
	}
	read := func(context.Context) (oauth.Auth, error) {
		token, err := readFile(cmp.Or(location.Path, location.Opaque))
		return oauth.Auth{Token: strings.TrimSpace(string(token))}, err
	}
	_, err = read(context.Background())
	return oauth.Oauth(read), err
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
