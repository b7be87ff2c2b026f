package auth

import (
	"regexp"
	"strings"
)

// OAuthBearer is the mechanism that sends an OAuth token (RFC 7628).
const OAuthBearer = "OAUTHBEARER"

var (
	// The message is a GS2 header and key=value pairs. Each of those ends with the byte 1, and so does the whole.
	bearerMessagePattern = regexp.MustCompile(`^[ny],(?:a=(?P<actAs>[^,\x01]+))?,\x01(?P<pairs>(?:[A-Za-z]+=[^\x01]*\x01)+)\x01$`)
	bearerPairPattern    = regexp.MustCompile(`^auth=(?i:bearer) +(\S+)$`)
)

// NewTokenLogin begins an exchange by OAuthBearer, whose one message has a token for verify.
//
// RFC 7628 reports a bad token by one more round trip, since some protocols have no place for the reason.
// SaslAuthenticate has, so the exchange fails at once.
func NewTokenLogin(verify func(token string) (Bearer, error)) *Login {
	login := &Login{}
	login.next = func(message []byte, _ Users) ([]byte, error) {
		token, actAs, ok := parseBearerMessage(message)
		if !ok {
			return nil, errMalformed
		}
		bearer, err := verify(token)
		if err != nil {
			return nil, err
		}
		if actAs != "" && actAs != bearer.User {
			return nil, errMalformed
		}

		login.User = bearer.User
		login.Expires = bearer.Expires
		login.Done = true
		return nil, nil
	}
	return login
}

// parseBearerMessage returns the token, and the user that the client asks to act as, if any. Extensions (KIP-342) are ignored.
func parseBearerMessage(message []byte) (token, actAs string, ok bool) {
	fields, ok := parseFields(bearerMessagePattern, message)
	if !ok {
		return "", "", false
	}
	for pair := range strings.SplitSeq(fields["pairs"], "\x01") {
		if match := bearerPairPattern.FindStringSubmatch(pair); match != nil {
			return match[1], userUnescaper.Replace(fields["actAs"]), true
		}
	}
	return "", "", false
}
