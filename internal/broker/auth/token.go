package auth

import (
	"context"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// clockSkew is how far the issuer's clock may be ahead. There is no such allowance after a token's expiry, which ends its session.
const clockSkew = time.Minute

// signatureAlgorithms are those with a public key. With "none" or an HMAC, anybody who has read the issuer's keys could sign.
var signatureAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// A Bearer is who a token says that its holder is, and until when.
type Bearer struct {
	User    string
	Expires time.Time
}

// tokenError says why a token is refused. It must quote neither the token nor a library's error, which may quote the token.
func tokenError(format string, args ...any) error {
	return kafkaerr.New(kerr.SaslAuthenticationFailed, "the token "+format, args...)
}

// Verify checks a JSON Web Token's signature and claims. It may wait some seconds for the issuer's keys, and fails with
// ErrIssuerUnavailable if it cannot get them.
func (i *Issuer) Verify(ctx context.Context, token string) (Bearer, error) {
	signed, err := jose.ParseSignedCompact(token, signatureAlgorithms)
	if err != nil {
		return Bearer{}, tokenError("is not a JSON Web Token that is signed with RSA, ECDSA or Ed25519")
	}
	payload, err := i.verifySignature(ctx, signed)
	if err != nil {
		return Bearer{}, err
	}
	return i.checkClaims(payload)
}

// verifySignature returns the payload of a token that the issuer has signed.
func (i *Issuer) verifySignature(ctx context.Context, signed *jose.JSONWebSignature) ([]byte, error) {
	keys := i.currentKeys()
	if payload, ok := verifyWithAny(signed, keys); ok {
		return payload, nil
	}

	// Unless the token names a key that is known, it may be the first that the issuer has signed with a new one.
	id := signed.Signatures[0].Header.KeyID
	isKnown := id != "" && slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool { return key.KeyID == id })
	if !isKnown {
		fresh, err := i.freshKeys(ctx)
		if err != nil {
			return nil, err
		}
		if payload, ok := verifyWithAny(signed, fresh); ok {
			return payload, nil
		}
	}
	return nil, tokenError("is not signed by any of the issuer's keys")
}

// verifyWithAny tries each key that has the id and the algorithm which the token names.
func verifyWithAny(signed *jose.JSONWebSignature, keys []jose.JSONWebKey) (payload []byte, ok bool) {
	header := signed.Signatures[0].Header
	for _, key := range keys {
		if header.KeyID != "" && header.KeyID != key.KeyID {
			continue
		}
		if key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

func (i *Issuer) checkClaims(payload []byte) (Bearer, error) {
	// Unlike the standard library's, this package json tells "exp" from "EXP", and refuses a name that comes twice.
	var claims jwt.Claims
	var all map[string]any
	if json.Unmarshal(payload, &claims) != nil || json.Unmarshal(payload, &all) != nil {
		return Bearer{}, tokenError("has malformed claims")
	}
	user, _ := all[i.settings.PrincipalClaim].(string)

	now := time.Now()
	switch {
	case claims.Issuer != i.settings.Issuer:
		return Bearer{}, tokenError("is from another issuer than --oauth-issuer")
	case !slices.ContainsFunc(i.settings.Audiences, claims.Audience.Contains):
		return Bearer{}, tokenError("is for another audience than --oauth-audience")
	case claims.Expiry == nil:
		return Bearer{}, tokenError("has no time of expiry")
	case !now.Before(claims.Expiry.Time()):
		return Bearer{}, tokenError("has expired")
	case claims.NotBefore != nil && claims.NotBefore.Time().After(now.Add(clockSkew)):
		return Bearer{}, tokenError("is not valid yet")
	case user == "" || len(user) > MaxName:
		return Bearer{}, tokenError("needs a claim %q with a name of 1 to %d bytes", i.settings.PrincipalClaim, MaxName)
	default:
		return Bearer{User: user, Expires: claims.Expiry.Time()}, nil
	}
}
