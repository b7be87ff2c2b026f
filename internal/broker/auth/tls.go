package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"
)

// lookEvery is how often, at most, the files are read again.
const lookEvery = time.Second

// TLSFiles are paths of PEM files. With ClientCA, each client needs a certificate from it.
type TLSFiles struct{ Certificate, Key, ClientCA string }

type reloader struct {
	TLSFiles
	log *slog.Logger

	mu        sync.Mutex
	looked    time.Time
	contents  [][]byte
	config    *tls.Config
	complaint string
}

// Config returns a server's settings, which follow the files. While those cannot be used, the last that could stay.
func (f TLSFiles) Config(log *slog.Logger) (*tls.Config, error) {
	r := &reloader{TLSFiles: f, log: log}
	if err := r.load(); err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: r.current}, nil
}

func (r *reloader) current(*tls.ClientHelloInfo) (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.looked) >= lookEvery {
		if err := r.load(); err == nil {
			r.complaint = ""
		} else if err.Error() != r.complaint {
			r.complaint = err.Error()
			r.log.Error("cannot use the TLS files, and keeps what they held before", "cause", err)
		}
	}
	return r.config, nil
}

func (r *reloader) load() (err error) {
	r.looked = time.Now()
	contents := make([][]byte, 3)
	for i, path := range []string{r.Certificate, r.Key, r.ClientCA} {
		if path != "" {
			if contents[i], err = os.ReadFile(path); err != nil {
				return err
			}
			contents[i] = bytes.TrimPrefix(contents[i], []byte("\ufeff"))
		}
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return nil
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return fmt.Errorf("%s and %s must be a certificate and its unencrypted key, in PEM: %w", r.Certificate, r.Key, err)
	}
	// A resumed session would skip the check against a new CA.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
	if r.ClientCA != "" {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(contents[2]) {
			return errors.New(r.ClientCA + " holds no certificate in PEM")
		}
	}
	r.contents, r.config = contents, config
	r.log.Info("loaded the TLS files", "subject", pair.Leaf.Subject.String(), "expires", pair.Leaf.NotAfter)
	return nil
}
