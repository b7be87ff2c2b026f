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

// tlsConfig reads the ssl.* settings, which lack that prefix.
func tlsConfig(ssl map[string]string) (*tls.Config, error) {
	config := &tls.Config{}
	trusted, err := openStore(ssl, "truststore", ssl["truststore.certificates"])
	if err != nil {
		return nil, err
	} else if trusted != nil {
		config.RootCAs = x509.NewCertPool()
		for _, der := range trusted.Certificate {
			certificate, err := x509.ParseCertificate(der)
			if err != nil {
				return nil, fmt.Errorf("ssl.truststore: %w", err)
			}
			config.RootCAs.AddCert(certificate)
		}
	}
	switch own, err := openStore(ssl, "keystore", ssl["keystore.certificate.chain"]+ssl["keystore.key"]); {
	case err != nil:
		return nil, err
	case own != nil && own.PrivateKey == nil:
		return nil, errors.New("ssl.keystore holds no private key")
	case own != nil:
		config.Certificates = []tls.Certificate{*own}
	}
	if algorithm, set := ssl["endpoint.identification.algorithm"]; set && strings.TrimSpace(algorithm) == "" {
		config.InsecureSkipVerify = true // only the name goes unchecked
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}

// openStore returns the certificates, and the key if there is one, of the trust store or the key store. Like Java, it goes by their content and not by their stated type.
func openStore(ssl map[string]string, kind, inline string) (found *tls.Certificate, err error) {
	data, path := []byte(inline), strings.TrimSpace(ssl[kind+".location"])
	password, keyPassword := strings.TrimSpace(ssl[kind+".password"]), strings.TrimSpace(ssl["key.password"])
	if inline == "" && path == "" {
		return nil, nil
	} else if inline == "" {
		data, err = readFile(path)
	}
	switch found = new(tls.Certificate); {
	case err != nil:
	case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}):
		err = fromJKS(found, data, password, cmp.Or(keyPassword, password), kind == "keystore")
	case pemBlock.Match(data):
		err = fromPEM(found, data, keyPassword)
	default:
		err = fromPKCS12(found, data, password)
	}
	if err == nil && len(found.Certificate) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("ssl.%s %s: %w (it must be JKS, PKCS12 or PEM, with the right password)", kind, path, err)
	}
	return found, nil
}

// In a properties file, PEM loses its line ends.
var pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z ]+)-----([^-]*)-----END [A-Z ]+-----`)

func fromPEM(into *tls.Certificate, data []byte, keyPassword string) error {
	for _, match := range pemBlock.FindAllStringSubmatch(string(data), -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(match[2]), ""))
		switch {
		case err != nil:
		case match[1] == "CERTIFICATE":
			into.Certificate = append(into.Certificate, der)
		case match[1] == "PRIVATE KEY":
			into.PrivateKey, err = x509.ParsePKCS8PrivateKey(der)
		case match[1] == "ENCRYPTED PRIVATE KEY":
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
		var leaf *x509.Certificate
		if into.PrivateKey, leaf, certificates, err = pkcs12.DecodeChain(data, password); err != nil {
			return err
		}
		into.Certificate = [][]byte{leaf.Raw}
	}
	for _, certificate := range certificates {
		into.Certificate = append(into.Certificate, certificate.Raw)
	}
	return nil
}

func fromJKS(into *tls.Certificate, data []byte, password, keyPassword string, wantKey bool) error {
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return err
	}
	for _, alias := range store.Aliases() {
		if trusted, err := store.GetTrustedCertificateEntry(alias); err == nil && !wantKey {
			into.Certificate = append(into.Certificate, trusted.Certificate.Content)
		} else if wantKey && store.IsPrivateKeyEntry(alias) {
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
	}
	return nil
}
