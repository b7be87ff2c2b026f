package auth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// reloadInterval is the shortest time between two reads of the files.
const reloadInterval = time.Second

// TLSFiles are the paths of PEM files.
type TLSFiles struct {
	Certificate string
	Key         string
	// ClientCA is optional. If it is set, each client needs a certificate from that authority.
	ClientCA string
}

// Config returns a server's TLS settings, which follow changes of the files without a restart.
// While the files cannot be used, as in the middle of a renewal, the last usable settings stay in force.
func (f TLSFiles) Config(log *slog.Logger) (*tls.Config, error) {
	r := &tlsReloader{files: f, log: log}
	if err := r.load(); err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: r.configForClient}, nil
}

// A tlsReloader reads the files again when a client connects.
type tlsReloader struct {
	files TLSFiles
	log   *slog.Logger

	mu       sync.Mutex
	lastRead time.Time
	// config has been made from contents. It is nil until the first load has succeeded.
	config   *tls.Config
	contents pemContents
	// lastError keeps one failure from being logged again and again.
	lastError string
}

// pemContents is what the TLSFiles hold.
type pemContents struct{ certificate, key, clientCA string }

func (r *tlsReloader) configForClient(*tls.ClientHelloInfo) (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.lastRead) < reloadInterval {
		return r.config, nil
	}

	err := r.load()
	switch {
	case err == nil:
		r.lastError = ""
	case err.Error() != r.lastError:
		r.lastError = err.Error()
		r.log.Error("cannot use the TLS files, and keeps what they held before", "cause", err)
	}
	return r.config, nil
}

// load reads the files, and replaces r.config if they have changed and can be used.
func (r *tlsReloader) load() error {
	r.lastRead = time.Now()
	contents, err := r.files.read()
	if err != nil {
		return err
	}
	if r.config != nil && contents == r.contents {
		return nil
	}

	pair, err := tls.X509KeyPair([]byte(contents.certificate), []byte(contents.key))
	if err != nil {
		return fmt.Errorf("%s and %s must be a certificate and its unencrypted key, in PEM: %w", r.files.Certificate, r.files.Key, err)
	}
	config := &tls.Config{
		Certificates: []tls.Certificate{pair},
		MinVersion:   tls.VersionTLS12,
		// A resumed session would skip the check against a new CA.
		SessionTicketsDisabled: true,
	}
	if r.files.ClientCA != "" {
		authorities := x509.NewCertPool()
		ok := authorities.AppendCertsFromPEM([]byte(contents.clientCA))
		if !ok {
			return errors.New(r.files.ClientCA + " holds no certificate in PEM")
		}
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = authorities
	}

	r.contents = contents
	r.config = config
	r.log.Info("loaded the TLS files", "subject", pair.Leaf.Subject.String(), "expires", pair.Leaf.NotAfter)
	return nil
}

func (f TLSFiles) read() (pemContents, error) {
	certificate, certificateErr := readPEM(f.Certificate)
	key, keyErr := readPEM(f.Key)
	clientCA, clientCAErr := readPEM(f.ClientCA)
	return pemContents{certificate: certificate, key: key, clientCA: clientCA}, cmp.Or(certificateErr, keyErr, clientCAErr)
}

// readPEM returns a file's text without a byte order mark, or "" if there is no path.
func readPEM(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return strings.TrimPrefix(string(data), "\ufeff"), nil
}
