package properties

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// jksMagic begins a store in Java's own JKS format.
var jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}

// tlsConfig reads the ssl.* settings, whose keys lack that prefix.
func tlsConfig(ssl map[string]string) (*tls.Config, error) {
	config := &tls.Config{}

	trusted, err := openTruststore(ssl)
	if err != nil {
		return nil, err
	}
	if trusted != nil {
		config.RootCAs = x509.NewCertPool()
		for _, der := range trusted.Certificate {
			certificate, err := x509.ParseCertificate(der)
			if err != nil {
				return nil, fmt.Errorf("ssl.truststore: %w", err)
			}
			config.RootCAs.AddCert(certificate)
		}
	}

	own, err := openKeystore(ssl)
	if err != nil {
		return nil, err
	}
	if own != nil {
		if own.PrivateKey == nil {
			return nil, errors.New("ssl.keystore holds no private key")
		}
		config.Certificates = []tls.Certificate{*own}
	}

	if algorithm, set := ssl["endpoint.identification.algorithm"]; set && strings.TrimSpace(algorithm) == "" {
		skipHostnameCheck(config)
	}
	return config, nil
}

// skipHostnameCheck makes config accept a certificate for any name. Go can only turn all verification off,
// so the chain is verified here instead.
func skipHostnameCheck(config *tls.Config) {
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}

func openTruststore(ssl map[string]string) (*tls.Certificate, error) {
	return openStore(ssl, "truststore", ssl["truststore.certificates"])
}

func openKeystore(ssl map[string]string) (*tls.Certificate, error) {
	return openStore(ssl, "keystore", ssl["keystore.certificate.chain"]+ssl["keystore.key"])
}

// openStore returns the certificates, and the key if there is one, of the "truststore" or the "keystore".
// inline is the store's content if the settings hold it themselves. The result is nil if no such store is set.
func openStore(ssl map[string]string, kind, inline string) (found *tls.Certificate, err error) {
	path := strings.TrimSpace(ssl[kind+".location"])
	if inline == "" && path == "" {
		return nil, nil
	}

	data := []byte(inline)
	if inline == "" {
		data, err = readFile(path)
	}
	if err == nil {
		found, err = decodeStore(ssl, kind, data)
	}
	if err != nil {
		return nil, fmt.Errorf("ssl.%s %s: %w (it must be JKS, PKCS12 or PEM, with the right password)", kind, path, err)
	}
	return found, nil
}

// decodeStore tells a store's format from its content, as Java does, and not from its stated type.
func decodeStore(ssl map[string]string, kind string, data []byte) (found *tls.Certificate, err error) {
	password := strings.TrimSpace(ssl[kind+".password"])
	keyPassword := strings.TrimSpace(ssl["key.password"])

	found = new(tls.Certificate)
	switch {
	case bytes.HasPrefix(data, jksMagic):
		err = fromJKS(found, data, password, cmp.Or(keyPassword, password), kind == "keystore")
	case pemBlock.Match(data):
		err = fromPEM(found, data, keyPassword)
	default:
		err = fromPKCS12(found, data, password)
	}
	if err != nil {
		return nil, err
	}
	if len(found.Certificate) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	return found, nil
}

// pemBlock is used in place of encoding/pem, because PEM loses its line ends inside a properties file.
var pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z ]+)-----([^-]*)-----END [A-Z ]+-----`)

func fromPEM(into *tls.Certificate, data []byte, keyPassword string) error {
	for _, match := range pemBlock.FindAllStringSubmatch(string(data), -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(match[2]), ""))
		if err != nil {
			return err
		}
		switch match[1] {
		case "CERTIFICATE":
			into.Certificate = append(into.Certificate, der)
		case "PRIVATE KEY":
			into.PrivateKey, err = x509.ParsePKCS8PrivateKey(der)
		case "ENCRYPTED PRIVATE KEY":
			into.PrivateKey, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(keyPassword))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func fromPKCS12(into *tls.Certificate, data []byte, password string) error {
	certificates, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil {
		// It is not a trust store, so it should hold a key and its chain.
		var leaf *x509.Certificate
		into.PrivateKey, leaf, certificates, err = pkcs12.DecodeChain(data, password)
		if err != nil {
			return err
		}
		into.Certificate = [][]byte{leaf.Raw}
	}
	for _, certificate := range certificates {
		into.Certificate = append(into.Certificate, certificate.Raw)
	}
	return nil
}

// fromJKS reads the first private key and its chain if wantKey is set, and otherwise the trusted certificates.
func fromJKS(into *tls.Certificate, data []byte, password, keyPassword string, wantKey bool) error {
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return err
	}

	for _, alias := range store.Aliases() {
		if wantKey && store.IsPrivateKeyEntry(alias) {
			return fromJKSKey(into, store, alias, keyPassword)
		}
		if trusted, err := store.GetTrustedCertificateEntry(alias); err == nil && !wantKey {
			into.Certificate = append(into.Certificate, trusted.Certificate.Content)
		}
	}
	return nil
}

func fromJKSKey(into *tls.Certificate, store keystore.KeyStore, alias, keyPassword string) error {
	entry, err := store.GetPrivateKeyEntry(alias, []byte(keyPassword))
	if err != nil {
		return err
	}
	for _, certificate := range entry.CertificateChain {
		into.Certificate = append(into.Certificate, certificate.Content)
	}
	into.PrivateKey, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
	return err
}
