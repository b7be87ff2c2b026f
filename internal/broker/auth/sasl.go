package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// Plain is the mechanism that sends the password itself. It is checked against a SCRAM credential.
const Plain = "PLAIN"

// Mechanisms are those that a Login knows.
var Mechanisms = []string{SHA256.String(), SHA512.String(), Plain}

var (
	errCredentials = kafkaerr.New(kerr.SaslAuthenticationFailed, "the user or the password is wrong")
	errMalformed   = kafkaerr.New(kerr.SaslAuthenticationFailed, "the SASL message is malformed, or asks to act as another user")
)

// A Login is the server's side of one SASL exchange.
type Login struct {
	// User is who the client says that it is, and Done says that it has proved that.
	User string
	Done bool

	step func([]byte, Users) ([]byte, error)
}

// NewLogin begins an exchange by one of Mechanisms.
func NewLogin(mechanism string) *Login {
	l := &Login{}
	if l.step = l.plain; mechanism != Plain {
		l.step = (&scram{Login: l, mechanism: map[string]Mechanism{SHA256.String(): SHA256, SHA512.String(): SHA512}[mechanism]}).first
	}
	return l
}

// Step takes the client's next message, and returns the answer. An error ends the exchange.
func (l *Login) Step(message []byte, users Users) ([]byte, error) {
	step := l.step
	l.step = func([]byte, Users) ([]byte, error) { return nil, errMalformed }
	return step(message, users)
}

func (l *Login) plain(message []byte, users Users) ([]byte, error) {
	fields := strings.Split(string(message), "\x00")
	if len(fields) != 3 || fields[0] != "" && fields[0] != fields[1] {
		return nil, errMalformed
	}
	l.User = fields[1]
	known := users[l.User]
	if len(known) == 0 { // it takes as long to refuse
		known = []Credential{blank(l.User, SHA256)}
	}
	for _, c := range known {
		if given, err := c.withPassword(fields[2]); err == nil && hmac.Equal(given.StoredKey, c.StoredKey) {
			l.Done = true
			return nil, nil
		}
	}
	return nil, errCredentials
}

// scram is RFC 5802 by hand, since librdkafka before 2.6.1 puts its own nonce in front of the
// server's once more. Kafka allows that, and libraries do not.
type scram struct {
	*Login
	mechanism                 Mechanism
	credential                Credential
	header, nonce, transcript string
}

var (
	clientFirst = regexp.MustCompile(`^([ny],(?:a=([^,]+))?,)(n=([^,]+),r=([!-+\--~]+)(?:,[a-zA-Z]+=[^,]*)*)$`)
	clientFinal = regexp.MustCompile(`^(c=([^,]+),r=([^,]+)(?:,[a-zA-Z]+=[^,]*)*),p=([^,]+)$`)
	unescape    = strings.NewReplacer("=2C", ",", "=3D", "=")
	text        = base64.StdEncoding
)

func (s *scram) first(message []byte, users Users) ([]byte, error) {
	match := clientFirst.FindStringSubmatch(string(message))
	if match == nil || match[2] != "" && match[2] != match[4] {
		return nil, errMalformed
	}
	s.User = unescape.Replace(match[4])
	s.credential = blank(s.User, s.mechanism)
	for _, c := range users[s.User] {
		if c.Mechanism == s.mechanism {
			s.credential = c
		}
	}
	s.header, s.nonce, s.step = match[1], match[5]+rand.Text(), s.final
	answer := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, text.EncodeToString(s.credential.Salt), s.credential.Iterations)
	s.transcript = match[3] + "," + answer
	return []byte(answer), nil
}

func (s *scram) final(message []byte, _ Users) ([]byte, error) {
	match := clientFinal.FindStringSubmatch(string(message))
	if match == nil || match[2] != text.EncodeToString([]byte(s.header)) || !strings.HasSuffix(match[3], s.nonce) {
		return nil, errMalformed
	}
	signed := s.transcript + "," + match[1]
	key := s.mechanism.sign(s.credential.StoredKey, signed)
	proof, err := text.DecodeString(match[4])
	if err != nil || len(proof) != len(key) {
		return nil, errMalformed
	}
	subtle.XORBytes(key, key, proof)
	if s.Done = hmac.Equal(s.mechanism.digest(key), s.credential.StoredKey); !s.Done {
		return nil, errCredentials
	}
	return []byte("v=" + text.EncodeToString(s.mechanism.sign(s.credential.ServerKey, signed))), nil
}
