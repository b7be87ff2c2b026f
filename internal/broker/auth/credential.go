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

// The mechanisms.
const (
	SHA256 Mechanism = 1 + iota
	SHA512
)

// Kafka's bounds on a credential's iterations.
const minIterations, maxIterations = 4096, 16384

func (m Mechanism) String() string {
	return map[Mechanism]string{SHA256: "SCRAM-SHA-256", SHA512: "SCRAM-SHA-512"}[m]
}

func (m Mechanism) hash() hash.Hash {
	if m == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

func (m Mechanism) digest(data []byte) []byte {
	h := m.hash()
	h.Write(data)
	return h.Sum(nil)
}

func (m Mechanism) sign(key []byte, text string) []byte {
	mac := hmac.New(m.hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// A Credential can check a user's password, and does not give it away.
type Credential struct {
	User                       string
	Mechanism                  Mechanism
	Iterations                 int32
	Salt, StoredKey, ServerKey []byte
}

// Check fails unless the user and the mechanism can have a credential.
func (c Credential) Check() error {
	if c.User == "" || len(c.User) > MaxName {
		return kafkaerr.New(kerr.UnacceptableCredential, "a user's name has 1 to %d bytes", MaxName)
	} else if c.Mechanism != SHA256 && c.Mechanism != SHA512 {
		return kafkaerr.New(kerr.UnsupportedSaslMechanism, "the mechanism is neither %s nor %s", SHA256, SHA512)
	}
	return nil
}

// WithKeys returns c with the keys of a password that has been salted as c says.
func (c Credential) WithKeys(salted []byte) (Credential, error) {
	if err := c.Check(); err != nil {
		return c, err
	} else if c.Iterations < minIterations || c.Iterations > maxIterations {
		return c, kafkaerr.New(kerr.UnacceptableCredential, "the iterations must be from %d to %d", minIterations, maxIterations)
	} else if len(c.Salt) == 0 || len(c.Salt) > MaxName || len(salted) != c.Mechanism.hash().Size() {
		return c, kafkaerr.New(kerr.UnacceptableCredential, "the salt or the salted password has the wrong length")
	}
	c.StoredKey, c.ServerKey = c.Mechanism.digest(c.Mechanism.sign(salted, "Client Key")), c.Mechanism.sign(salted, "Server Key")
	return c, nil
}

func (c Credential) withPassword(password string) (Credential, error) {
	salted, err := pbkdf2.Key(c.Mechanism.hash, password, c.Salt, int(c.Iterations), c.Mechanism.hash().Size())
	if err != nil {
		return c, err
	}
	return c.WithKeys(salted)
}

// secret gives a user that does not exist the same salt each time, as one that does has.
var secret = []byte(rand.Text())

func blank(user string, m Mechanism) Credential {
	return Credential{User: user, Mechanism: m, Iterations: minIterations, Salt: m.sign(secret, user)[:24]}
}

// FromPassword returns a user's credential for each mechanism.
func FromPassword(user, password string) (credentials []Credential, err error) {
	for _, m := range []Mechanism{SHA256, SHA512} {
		c, err := blank(user, m).withPassword(password)
		if err != nil {
			return nil, err
		}
		credentials = append(credentials, c)
	}
	return credentials, nil
}

// Users are credentials by name.
type Users map[string][]Credential

// NewUsers indexes credentials. A user that is in a later list has only that list's.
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
