package segment

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const (
	dataKeySize  = 32
	aadSize      = 32
	nonceSize    = 12
	tagSize      = 16
	sealOverhead = nonceSize + tagSize
	minKeyBits   = 2048
)

// A sealer encrypts and decrypts the chunks of one segment.
type sealer struct {
	key, aad []byte
	gcm      cipher.AEAD
}

func newSealer(key, aad []byte) (*sealer, error) {
	if len(key) != dataKeySize {
		return nil, fmt.Errorf("the data key has %d bytes, not %d", len(key), dataKeySize)
	}
	block := must(aes.NewCipher(key))
	return &sealer{key: key, aad: aad, gcm: must(cipher.NewGCM(block))}, nil
}

// sealerFor derives a segment's key and associated data from a random secret.
// A second copy of a segment under the same secret gets the same ones, so its
// manifest also describes whatever the first copy's requests leave behind.
func sealerFor(secret []byte, name Name) *sealer {
	derived := must(hkdf.Key(sha256.New, secret, nil, name.String(), dataKeySize+aadSize))
	return must(newSealer(derived[:dataKeySize], derived[dataKeySize:]))
}

// seal encrypts plain into buf, under a fresh nonce. buf must have room for sealOverhead more bytes.
// plain may lie in buf, but only at nonceSize.
func (s *sealer) seal(buf, plain []byte) []byte {
	nonce := buf[:nonceSize]
	rand.Read(nonce)
	return s.gcm.Seal(nonce, nonce, plain, s.aad)
}

// open decrypts a chunk in place.
func (s *sealer) open(chunk []byte) ([]byte, error) {
	if len(chunk) >= sealOverhead {
		nonce := chunk[:nonceSize]
		sealed := chunk[nonceSize:]
		if plain, err := s.gcm.Open(sealed[:0], nonce, sealed, s.aad); err == nil {
			return plain, nil
		}
	}
	return nil, errors.New("it fails authentication")
}

// A KeyRing holds the RSA key pairs that protect segments' data keys.
type KeyRing struct {
	// Active is the id of the pair for new segments. If empty, they are not encrypted.
	Active string
	Pairs  map[string]*rsa.PrivateKey
}

func (r KeyRing) wrap(dataKey []byte) (string, error) {
	pair, ok := r.Pairs[r.Active]
	if !ok {
		return "", fmt.Errorf("the key ring lacks the active pair %q", r.Active)
	}
	wrapped, err := rsa.EncryptOAEP(sha3.New512(), rand.Reader, &pair.PublicKey, dataKey, nil)
	return r.Active + ":" + base64.StdEncoding.EncodeToString(wrapped), err
}

func (r KeyRing) unwrap(text string) ([]byte, error) {
	id, encoded, _ := strings.Cut(text, ":")
	wrapped, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(wrapped) == 0 {
		return nil, errors.New("its data key is malformed")
	}
	pair, ok := r.Pairs[id]
	if !ok {
		return nil, fmt.Errorf("it is encrypted under the key pair %.100q (add that pair to the key ring)", id)
	}
	key, err := rsa.DecryptOAEP(sha3.New512(), nil, pair, wrapped, nil)
	if err != nil {
		return nil, fmt.Errorf("the key pair %q does not open its data key (is it another key under the same id?)", id)
	}
	return key, nil
}

// ParsePublicKey reads an RSA public key in PEM, as X.509 or PKCS#1.
func ParsePublicKey(text []byte) (*rsa.PublicKey, error) {
	return parseKey(text, "public", x509.ParsePKIXPublicKey, x509.ParsePKCS1PublicKey)
}

// ParsePrivateKey reads an RSA private key in PEM, as PKCS#8 or PKCS#1.
func ParsePrivateKey(text []byte) (*rsa.PrivateKey, error) {
	return parseKey(text, "private", x509.ParsePKCS8PrivateKey, x509.ParsePKCS1PrivateKey)
}

func parseKey[K any](text []byte, kind string, general func([]byte) (any, error), pkcs1 func([]byte) (*K, error)) (*K, error) {
	block, _ := pem.Decode([]byte(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))))
	if block == nil {
		return nil, errors.New("it is not a PEM file")
	}
	if key, err := pkcs1(block.Bytes); err == nil {
		return key, nil
	}
	parsed, _ := general(block.Bytes)
	if key, ok := parsed.(*K); ok {
		return key, nil
	}
	return nil, fmt.Errorf("it holds a PEM block of type %.40q, which is not an RSA %s key without a passphrase", block.Type, kind)
}

// CheckPair reports why data written under public could not be read with private.
func CheckPair(public *rsa.PublicKey, private *rsa.PrivateKey) error {
	if !private.PublicKey.Equal(public) {
		return errors.New("it does not belong to the public key")
	}
	ring := KeyRing{Pairs: map[string]*rsa.PrivateKey{"": private}}
	if _, err := ring.wrap(make([]byte, dataKeySize)); err != nil {
		return fmt.Errorf("its %d bits are too few; use %d or more", public.N.BitLen(), minKeyBits)
	}
	return nil
}
