package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"hash"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// A Mechanism is a kind of SCRAM, by Kafka's number for it.
type Mechanism int8

// These are the SCRAM mechanisms that Kafka has.
const (
	SHA256 Mechanism = 1
	SHA512 Mechanism = 2
)

const (
	// These are Kafka's bounds on a credential's iterations.
	minIterations = 4096
	maxIterations = 16384

	maxSaltSize     = 1000
	derivedSaltSize = 24
)

// String returns the mechanism's name in SASL, or "" if it has none.
func (m Mechanism) String() string {
	switch m {
	case SHA256:
		return "SCRAM-SHA-256"
	case SHA512:
		return "SCRAM-SHA-512"
	default:
		return ""
	}
}

func (m Mechanism) hash() hash.Hash {
	if m == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

// digest is the function H of RFC 5802.
func (m Mechanism) digest(data []byte) []byte {
	h := m.hash()
	h.Write(data)
	return h.Sum(nil)
}

// sign is the function HMAC of RFC 5802.
func (m Mechanism) sign(key []byte, text string) []byte {
	mac := hmac.New(m.hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// A Credential is what SCRAM stores of a user's password (RFC 5802). It can check the password, and does not give it away.
type Credential struct {
	User       string
	Mechanism  Mechanism
	Iterations int32
	Salt       []byte
	StoredKey  []byte
	ServerKey  []byte
}

// Check fails unless the user's name and the mechanism are valid.
func (c Credential) Check() error {
	if c.User == "" || len(c.User) > MaxName {
		return kafkaerr.New(kerr.UnacceptableCredential, "a user's name has 1 to %d bytes", MaxName)
	}
	if c.Mechanism != SHA256 && c.Mechanism != SHA512 {
		return kafkaerr.New(kerr.UnsupportedSaslMechanism, "the mechanism is neither %s nor %s", SHA256, SHA512)
	}
	return nil
}

// WithKeys returns c with the keys of a password, which has been salted with c's salt and iterations.
// With an error it returns c unchanged.
func (c Credential) WithKeys(saltedPassword []byte) (Credential, error) {
	if err := c.Check(); err != nil {
		return c, err
	}
	if c.Iterations < minIterations || c.Iterations > maxIterations {
		return c, kafkaerr.New(kerr.UnacceptableCredential, "the iterations must be from %d to %d", minIterations, maxIterations)
	}
	if len(c.Salt) == 0 || len(c.Salt) > maxSaltSize || len(saltedPassword) != c.Mechanism.hash().Size() {
		return c, kafkaerr.New(kerr.UnacceptableCredential, "the salt or the salted password has the wrong length")
	}

	clientKey := c.Mechanism.sign(saltedPassword, "Client Key")
	c.StoredKey = c.Mechanism.digest(clientKey)
	c.ServerKey = c.Mechanism.sign(saltedPassword, "Server Key")
	return c, nil
}

func (c Credential) withPassword(password string) (Credential, error) {
	salted, err := pbkdf2.Key(c.Mechanism.hash, password, c.Salt, int(c.Iterations), c.Mechanism.hash().Size())
	if err != nil {
		return c, err
	}
	return c.WithKeys(salted)
}

// saltSecret is what this process derives salts from.
var saltSecret = []byte(rand.Text())

// keylessCredential returns a credential that no password matches. A login uses it for a user that does not exist.
// Its salt is the same each time, as a real user's is, so that a client cannot tell the two apart.
func keylessCredential(user string, mechanism Mechanism) Credential {
	salt := mechanism.sign(saltSecret, user)[:derivedSaltSize]
	return Credential{User: user, Mechanism: mechanism, Iterations: minIterations, Salt: salt}
}

// FromPassword returns a user's credential for each mechanism.
func FromPassword(user, password string) ([]Credential, error) {
	var credentials []Credential
	for _, mechanism := range []Mechanism{SHA256, SHA512} {
		credential, err := keylessCredential(user, mechanism).withPassword(password)
		if err != nil {
			return nil, err
		}
		credentials = append(credentials, credential)
	}
	return credentials, nil
}

// Users has each user's credentials, by the user's name.
type Users map[string][]Credential

// NewUsers indexes credentials. A user that is in several lists gets only the credentials of the last of them.
func NewUsers(lists ...[]Credential) Users {
	all := Users{}
	for _, list := range lists {
		for _, c := range list {
			delete(all, c.User)
		}
		for _, c := range list {
			all[c.User] = append(all[c.User], c)
		}
	}
	return all
}
