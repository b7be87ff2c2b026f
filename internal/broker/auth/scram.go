package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
)

// A scramExchange is the server's side of SCRAM (RFC 5802), in which the client sends two messages.
//
// It is written by hand because librdkafka before 2.6.1 puts its own nonce in front of the server's once more.
// Kafka allows that, and SCRAM libraries do not.
type scramExchange struct {
	login     *Login
	mechanism Mechanism

	// The first message sets these, for the final one.
	credential Credential
	gs2Header  string
	nonce      string
	// transcript is the messages so far, as they begin the AuthMessage that both sides sign.
	transcript string
}

var (
	clientFirstPattern = regexp.MustCompile(
		`^(?P<gs2Header>[ny],(?:a=(?P<actAs>[^,]+))?,)` +
			`(?P<bare>n=(?P<user>[^,]+),r=(?P<nonce>[!-+\--~]+)(?:,[a-zA-Z]+=[^,]*)*)$`)
	clientFinalPattern = regexp.MustCompile(
		`^(?P<withoutProof>c=(?P<channelBinding>[^,]+),r=(?P<nonce>[^,]+)(?:,[a-zA-Z]+=[^,]*)*)` +
			`,p=(?P<proof>[^,]+)$`)

	userUnescaper = strings.NewReplacer("=2C", ",", "=3D", "=")
)

// parseFields returns what the named groups of a pattern match in a message.
func parseFields(pattern *regexp.Regexp, message []byte) (fields map[string]string, ok bool) {
	match := pattern.FindStringSubmatch(string(message))
	if match == nil {
		return nil, false
	}

	fields = map[string]string{}
	for i, name := range pattern.SubexpNames() {
		fields[name] = match[i]
	}
	return fields, true
}

func (l *Login) beginSCRAM(mechanism Mechanism) {
	exchange := &scramExchange{login: l, mechanism: mechanism}
	l.next = exchange.clientFirst
}

// clientFirst takes the user's name and the client's nonce, and replies with the whole nonce, the salt and the iterations.
// An unknown user gets such a reply too, and fails at the final message as a wrong password does.
func (s *scramExchange) clientFirst(message []byte, users Users) ([]byte, error) {
	fields, ok := parseFields(clientFirstPattern, message)
	if !ok {
		return nil, errMalformed
	}
	if actAs := fields["actAs"]; actAs != "" && actAs != fields["user"] {
		return nil, errMalformed
	}
	user := userUnescaper.Replace(fields["user"])
	s.login.User = user

	s.credential = keylessCredential(user, s.mechanism)
	for _, credential := range users[user] {
		if credential.Mechanism == s.mechanism {
			s.credential = credential
		}
	}

	s.gs2Header = fields["gs2Header"]
	s.nonce = fields["nonce"] + rand.Text()
	salt := base64.StdEncoding.EncodeToString(s.credential.Salt)
	serverFirst := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, salt, s.credential.Iterations)
	s.transcript = fields["bare"] + "," + serverFirst
	s.login.next = s.clientFinal
	return []byte(serverFirst), nil
}

// clientFinal checks the client's proof that it knows the password, and replies with the server's signature.
func (s *scramExchange) clientFinal(message []byte, _ Users) ([]byte, error) {
	fields, ok := parseFields(clientFinalPattern, message)
	if !ok || fields["channelBinding"] != base64.StdEncoding.EncodeToString([]byte(s.gs2Header)) {
		return nil, errMalformed
	}
	// Only the end of the nonce is compared, for the sake of librdkafka.
	if !strings.HasSuffix(fields["nonce"], s.nonce) {
		return nil, errMalformed
	}

	authMessage := s.transcript + "," + fields["withoutProof"]
	clientSignature := s.mechanism.sign(s.credential.StoredKey, authMessage)
	proof, err := base64.StdEncoding.DecodeString(fields["proof"])
	if err != nil || len(proof) != len(clientSignature) {
		return nil, errMalformed
	}

	// The proof is the client's key XOR its signature, and the stored key is the digest of the client's key.
	clientKey := make([]byte, len(proof))
	subtle.XORBytes(clientKey, clientSignature, proof)
	if !hmac.Equal(s.mechanism.digest(clientKey), s.credential.StoredKey) {
		return nil, errCredentials
	}
	s.login.Done = true

	serverSignature := s.mechanism.sign(s.credential.ServerKey, authMessage)
	return []byte("v=" + base64.StdEncoding.EncodeToString(serverSignature)), nil
}
