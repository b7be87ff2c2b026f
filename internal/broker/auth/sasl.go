package auth

import (
	"crypto/hmac"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// Plain is the mechanism that sends the password itself. It is checked against a SCRAM credential.
const Plain = "PLAIN"

var (
	// PasswordMechanisms are the names of the SASL mechanisms that check a user's password.
	PasswordMechanisms = []string{SHA256.String(), SHA512.String(), Plain}
	// Mechanisms are the names of all that a Login knows.
	Mechanisms = []string{SHA256.String(), SHA512.String(), Plain, OAuthBearer}
)

var (
	errCredentials = kafkaerr.New(kerr.SaslAuthenticationFailed, "the user or the password is wrong")
	errMalformed   = kafkaerr.New(kerr.SaslAuthenticationFailed, "the SASL message is malformed, or asks to act as another user")
)

// A Login is the server's side of one SASL exchange.
type Login struct {
	// User is who the client says that it is.
	User string
	// Done says that the client has proved it.
	Done bool
	// Expires is when the client's token expires. It is zero for a password.
	Expires time.Time

	// next takes the client's next message. It is nil once the exchange has ended.
	next func(message []byte, users Users) (reply []byte, err error)
}

// NewLogin begins an exchange by one of PasswordMechanisms.
func NewLogin(mechanism string) *Login {
	login := &Login{}
	switch mechanism {
	case Plain:
		login.next = login.checkPlain
	case SHA256.String():
		login.beginSCRAM(SHA256)
	case SHA512.String():
		login.beginSCRAM(SHA512)
	}
	return login
}

// Step takes the client's next message, and returns the reply. An error ends the exchange.
func (l *Login) Step(message []byte, users Users) ([]byte, error) {
	step := l.next
	if step == nil {
		return nil, errMalformed
	}

	// The exchange ends here, unless the step names another.
	l.next = nil
	return step(message, users)
}

// checkPlain takes the one message of PLAIN (RFC 4616).
func (l *Login) checkPlain(message []byte, users Users) ([]byte, error) {
	fields := strings.Split(string(message), "\x00")
	if len(fields) != 3 {
		return nil, errMalformed
	}
	actAs := fields[0]
	user := fields[1]
	password := fields[2]
	if actAs != "" && actAs != user {
		return nil, errMalformed
	}
	l.User = user

	if err := users.CheckPassword(user, password); err != nil {
		return nil, err
	}
	l.Done = true
	return nil, nil
}

// CheckPassword fails unless the user exists and has this password. The error does not say which is wrong.
func (u Users) CheckPassword(user, password string) error {
	credentials := u[user]
	if len(credentials) == 0 {
		// The password is hashed all the same, so that a quick refusal does not reveal that the user is unknown.
		credentials = []Credential{keylessCredential(user, SHA256)}
	}
	for _, stored := range credentials {
		given, err := stored.withPassword(password)
		if err == nil && hmac.Equal(given.StoredKey, stored.StoredKey) {
			return nil
		}
	}
	return errCredentials
}
