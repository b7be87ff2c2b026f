package properties

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Client returns the options that make a client connect as the file's security settings say.
func (f File) Client() (opts []kgo.Opt, err error) {
	security, securityErr := f.Under("security.")
	ssl, sslErr := f.Under("ssl.")
	sasl, saslErr := f.Under("sasl.")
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
	if !authenticated {
		return opts, nil
	}
	login := jaasOptions(sasl["jaas.config"])
	user, password := login["username"], login["password"]
	switch mechanism := cmp.Or(strings.TrimSpace(sasl["mechanism"]), "GSSAPI"); {
	case mechanism != "PLAIN" && mechanism != "SCRAM-SHA-256" && mechanism != "SCRAM-SHA-512":
		return nil, fmt.Errorf("sasl.mechanism is %.30s, and only PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512 work here", mechanism)
	case user == "" || password == "":
		return nil, errors.New(`sasl.jaas.config must hold username="…" and password="…"`)
	case mechanism == "PLAIN":
		return append(opts, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism())), nil
	case mechanism == "SCRAM-SHA-256":
		return append(opts, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())), nil
	}
	return append(opts, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())), nil
}

var (
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

func jaasOptions(entry string) map[string]string {
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(entry, -1) {
		options[match[1]] = jaasEscape.ReplaceAllString(match[2]+match[3], "$1") + match[4]
	}
	return options
}
