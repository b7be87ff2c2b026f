package properties

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Portable settings are a client's settings for TLS and SASL that another machine can use: they name no file, variable or
// config provider, and hold all that the originals referred to. These are their keys. All but keyToken are Kafka's.
const (
	keyProtocol      = "security.protocol"
	keyAuthorities   = "ssl.truststore.certificates"
	keyChain         = "ssl.keystore.certificate.chain"
	keyPrivateKey    = "ssl.keystore.key"
	keyHostnameCheck = "ssl.endpoint.identification.algorithm"
	keyMechanism     = "sasl.mechanism"
	keyLogin         = "sasl.jaas.config"
	keyToken         = "sasl.oauthbearer.token"
)

var portableKeys = []string{keyProtocol, keyAuthorities, keyChain, keyPrivateKey, keyHostnameCheck, keyMechanism, keyLogin, keyToken}

// Portable returns the file's security settings in a form that PortableClient takes on any machine. It resolves placeholders,
// turns key stores into PEM and reads a token. What the protocol does not use is left out, as are the stores' passwords.
func (f File) Portable() (map[string]string, error) {
	s, err := f.security()
	if err != nil {
		return nil, err
	}
	// This finds whatever is wrong with the settings, while the errors can still name the files.
	if _, err := s.options(); err != nil {
		return nil, err
	}

	portable := map[string]string{keyProtocol: s.protocol}
	if s.usesTLS() {
		if err := s.addTLS(portable); err != nil {
			return nil, err
		}
	}
	if s.usesSASL() {
		if err := s.addSASL(portable); err != nil {
			return nil, err
		}
	}
	return portable, nil
}

func (s security) addTLS(portable map[string]string) error {
	if algorithm, set := s.ssl["endpoint.identification.algorithm"]; set {
		portable[keyHostnameCheck] = algorithm
	}

	trusted, err := openTruststore(s.ssl)
	if err != nil {
		return err
	}
	if trusted != nil {
		portable[keyAuthorities] = encodePEM("CERTIFICATE", trusted.Certificate...)
	}

	own, err := openKeystore(s.ssl)
	if err != nil || own == nil {
		return err
	}
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	if err != nil {
		return fmt.Errorf("ssl.keystore: %w", err)
	}
	portable[keyChain] = encodePEM("CERTIFICATE", own.Certificate...)
	portable[keyPrivateKey] = encodePEM("PRIVATE KEY", key)
	return nil
}

func encodePEM(kind string, blocks ...[]byte) string {
	var text []byte
	for _, der := range blocks {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
	}
	return string(text)
}

func (s security) addSASL(portable map[string]string) error {
	portable[keyMechanism] = strings.TrimSpace(s.sasl["mechanism"])
	if portable[keyMechanism] != oauthBearer {
		portable[keyLogin] = s.sasl["jaas.config"]
		return nil
	}

	token, err := s.readToken()
	if err != nil {
		return err
	}
	if token == "" {
		return errors.New("the file that sasl.oauthbearer.token.endpoint.url names is empty")
	}
	portable[keyToken] = token
	return nil
}

// PortableClient returns the options that make a client connect as portable settings say. The settings may come from a request,
// so it never reads a file or a variable for them: it refuses the keys that would name one, and takes a placeholder as plain text.
func PortableClient(settings map[string]string) ([]kgo.Opt, error) {
	ssl := map[string]string{}
	saslSettings := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if !slices.Contains(portableKeys, key) {
			return nil, fmt.Errorf("the setting %.60q is not one that a broker takes from a request", key)
		}
		if name, ok := strings.CutPrefix(key, "ssl."); ok {
			ssl[name] = settings[key]
		}
		if name, ok := strings.CutPrefix(key, "sasl."); ok {
			saslSettings[name] = settings[key]
		}
	}

	s, err := newSecurity(settings[keyProtocol], ssl, saslSettings)
	if err != nil {
		return nil, err
	}
	s.token = settings[keyToken]
	return s.options()
}

// HoldsSecret reports whether portable settings hold a password, a private key or a token.
func HoldsSecret(settings map[string]string) bool {
	return settings[keyLogin] != "" || settings[keyPrivateKey] != "" || HoldsToken(settings)
}

// HoldsToken reports whether portable settings hold an OAuth token, which nothing renews.
func HoldsToken(settings map[string]string) bool { return settings[keyToken] != "" }
