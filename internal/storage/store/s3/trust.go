package s3

import (
	"crypto/x509"
	"fmt"
	"os"
)

// trustAnchors returns roots, or the system's if nil, together with AWS_CA_BUNDLE.
func trustAnchors(roots *x509.CertPool) (*x509.CertPool, error) {
	path := os.Getenv("AWS_CA_BUNDLE")
	if path == "" {
		return roots, nil
	}
	bundle, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
	}
	if roots != nil {
		roots = roots.Clone()
	} else {
		roots, err = x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
	}
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %s holds no PEM certificate", path)
	}
	return roots, nil
}
