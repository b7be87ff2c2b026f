package faultproxy

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// An Authority is a private CA. It vouches for whatever name a client asks the proxy by.
type Authority struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority makes a CA with a new key.
func NewAuthority() *Authority {
	a := &Authority{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	root := template("Yarder test CA")
	root.IsCA = true
	root.BasicConstraintsValid = true
	root.KeyUsage = x509.KeyUsageCertSign
	der := must(x509.CreateCertificate(rand.Reader, root, root, &a.key.PublicKey, a.key))
	a.root = must(x509.ParseCertificate(der))
	return a
}

// PEM returns the CA's certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw})
}

// Pool returns a pool that trusts this CA alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.root)
	return pool
}

// ServerConfig returns the TLS settings of a server that the CA vouches for.
func (a *Authority) ServerConfig() *tls.Config {
	localhost := must(a.certificate(&tls.ClientHelloInfo{}))
	return &tls.Config{GetCertificate: a.certificate, Certificates: []tls.Certificate{*localhost}}
}

func (a *Authority) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	leaf := template(cmp.Or(hello.ServerName, "localhost"))
	leaf.DNSNames = []string{leaf.Subject.CommonName}
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.root, &a.key.PublicKey, a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.key}, err
}

// Issue returns, in PEM, a certificate for a client or for a server at 127.0.0.1, and its key.
func (a *Authority) Issue(name string) (certificate, key []byte) {
	leaf := template(name)
	leaf.Subject.Organization = []string{"Example"}
	leaf.IPAddresses = []net.IP{{127, 0, 0, 1}}
	der := must(x509.CreateCertificate(rand.Reader, leaf, a.root, &a.key.PublicKey, a.key))

	certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(a.key))})
	return certificate, key
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().Add(24 * time.Hour),
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
