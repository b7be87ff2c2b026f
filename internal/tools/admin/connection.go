package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/yarder-project/yarder/internal/kafka/properties"
	"github.com/yarder-project/yarder/internal/tools/secretfile"
)

// SASL mechanisms.
const (
	plainMechanism = "PLAIN"
	scramSHA256    = "SCRAM-SHA-256"
	scramSHA512    = "SCRAM-SHA-512"
	oauthBearer    = "OAUTHBEARER"
)

// A Connection says how to reach a cluster and sign in to it. Its errors name the flags that set its fields.
type Connection struct {
	Brokers []string
	// PropertiesFile is a Kafka client's. It takes the place of all the fields below.
	PropertiesFile string
	// PropertiesFlag is the flag that names that file, if it is not --command-config.
	PropertiesFlag string

	// TLS is implied by each of the three files.
	TLS                       bool
	CAFile, CertFile, KeyFile string

	// Mechanism is SCRAM-SHA-512 by default with a User, and OAUTHBEARER with a TokenFile.
	Mechanism                     string
	User, PasswordFile, TokenFile string
}

func (c *Connection) usesTLS() bool {
	return c.TLS || c.CAFile != "" || c.CertFile != "" || c.KeyFile != ""
}

// mechanism is empty if the client does not sign in by SASL.
func (c *Connection) mechanism() string {
	switch {
	case c.Mechanism != "":
		return strings.ToUpper(c.Mechanism)
	case c.TokenFile != "":
		return oauthBearer
	case c.User != "", c.PasswordFile != "":
		return scramSHA512
	}
	return ""
}

// Check finds fields that do not go together, and reads no file.
func (c *Connection) Check() error {
	if len(c.Brokers) == 0 {
		return errors.New("name the cluster with --brokers host:port")
	}
	if err := CheckAddresses("--brokers", c.Brokers); err != nil {
		return err
	}
	switch {
	case c.PropertiesFile != "" && (c.usesTLS() || c.mechanism() != ""):
		return fmt.Errorf("give TLS and SASL in %s or by the --tls and --sasl flags, and not both", c.propertiesFlag())
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("--tls-client-cert and --tls-client-key go together")
	}

	switch c.mechanism() {
	case "":
	case plainMechanism, scramSHA256, scramSHA512:
		if c.User == "" || c.PasswordFile == "" || c.TokenFile != "" {
			return errors.New("PLAIN and SCRAM need --sasl-user and --sasl-password-file, and take no --sasl-token-file")
		}
	case oauthBearer:
		if c.TokenFile == "" || c.User != "" || c.PasswordFile != "" {
			return errors.New("OAUTHBEARER needs --sasl-token-file, and takes no --sasl-user or --sasl-password-file")
		}
	default:
		return errors.New("--sasl-mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	}
	return nil
}

func (c *Connection) propertiesFlag() string { return cmp.Or(c.PropertiesFlag, "--command-config") }

// CheckAddresses checks the brokers' addresses that a flag gives, and trims the spaces around them.
func CheckAddresses(flag string, addresses []string) error {
	for i, address := range addresses {
		addresses[i] = strings.TrimSpace(address)
		// The address is not repeated, since a URL may hold a password.
		if !isAddress(addresses[i]) {
			return fmt.Errorf("%s takes host:port, or several with commas between them, and no scheme or user", flag)
		}
	}
	return nil
}

// isAddress allows a host alone, for which the client takes port 9092.
func isAddress(address string) bool {
	if address == "" || strings.ContainsAny(address, "/@ ") {
		return false
	}
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return true
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}

// Security reads the files, and returns a client's options for TLS and SASL.
func (c *Connection) Security() (options []kgo.Opt, err error) {
	if c.PropertiesFile != "" {
		options, err = c.fromProperties()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.propertiesFlag(), err)
		}
		return options, nil
	}

	if c.usesTLS() {
		config, err := c.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	if c.mechanism() != "" {
		mechanism, err := c.sasl()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	}
	return options, nil
}

func (c *Connection) fromProperties() ([]kgo.Opt, error) {
	file, err := properties.Load(c.PropertiesFile)
	if err != nil {
		return nil, err
	}
	return file.Client()
}

func (c *Connection) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if c.CAFile != "" {
		authorities, err := readPEM("--tls-ca", c.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("--tls-ca: %s holds no certificate in PEM; for JKS or PKCS12 use %s", c.CAFile, c.propertiesFlag())
		}
	}
	if c.CertFile != "" {
		certificate, certificateErr := readPEM("--tls-client-cert", c.CertFile)
		key, keyErr := readPEM("--tls-client-key", c.KeyFile)
		if err := cmp.Or(certificateErr, keyErr); err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("--tls-client-cert and --tls-client-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func readPEM(flag, path string) ([]byte, error) {
	// An error about a missing file would print the key.
	if strings.Contains(path, "-----BEGIN") {
		return nil, fmt.Errorf("%s takes the path of a file, and not its content", flag)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return data, nil
}

func (c *Connection) sasl() (sasl.Mechanism, error) {
	if c.mechanism() == oauthBearer {
		// A file that cannot be read is reported now, and not as a broker that cannot be reached.
		_, err := c.token(context.Background())
		return oauth.Oauth(c.token), err
	}

	password, err := secretfile.Load(c.PasswordFile)
	if err != nil {
		return nil, fmt.Errorf("--sasl-password-file: %w", err)
	}
	switch c.mechanism() {
	case plainMechanism:
		return plain.Auth{User: c.User, Pass: password}.AsMechanism(), nil
	case scramSHA256:
		return scram.Auth{User: c.User, Pass: password}.AsSha256Mechanism(), nil
	}
	return scram.Auth{User: c.User, Pass: password}.AsSha512Mechanism(), nil
}

// token reads the file at each sign-in, so that a command can outlast a token that something else renews.
func (c *Connection) token(context.Context) (oauth.Auth, error) {
	token, err := secretfile.Load(c.TokenFile)
	if err != nil {
		return oauth.Auth{}, fmt.Errorf("--sasl-token-file: %w", err)
	}
	return oauth.Auth{Token: strings.TrimSpace(token)}, nil
}
