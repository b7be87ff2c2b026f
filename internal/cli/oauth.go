package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// oauthFlags are the flags of serve that say which tokens OAUTHBEARER accepts.
type oauthFlags struct {
	auth.OAuthSettings
	caFile string
}

func (f *oauthFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.Issuer, "oauth-issuer", "",
		"the `URL` of the issuer whose tokens OAUTHBEARER accepts, exactly as their claim iss has it")
	flags.StringVar(&f.KeysURL, "oauth-jwks-url", "", "the `URL` of the issuer's keys (default: found by OpenID Connect Discovery)")
	flags.StringSliceVar(&f.Audiences, "oauth-audience", nil,
		"a `name` that a token's claim aud must have; may be repeated, for any of several")
	flags.StringVar(&f.PrincipalClaim, "oauth-principal-claim", "sub", "the `claim` that has the user's name")
	flags.StringVar(&f.caFile, "oauth-ca", "", "a PEM `file` of the authorities that vouch for the issuer's HTTPS (default: the system's)")
}

// check is told whether some listener offers OAUTHBEARER.
func (f *oauthFlags) check(offered bool) error {
	anyGiven := f.Issuer != "" || f.KeysURL != "" || len(f.Audiences) > 0 || f.caFile != ""
	switch {
	case !offered && anyGiven:
		return errors.New("the --oauth flags go with --sasl OAUTHBEARER")
	case !offered:
		return nil
	case f.Issuer == "":
		return errors.New("OAUTHBEARER needs --oauth-issuer")
	case len(f.Audiences) == 0 || slices.Contains(f.Audiences, ""):
		return errors.New("OAUTHBEARER needs --oauth-audience, or the issuer's tokens for any other service would be accepted")
	case f.PrincipalClaim == "":
		return errors.New("--oauth-principal-claim must name a claim")
	}

	// With --oauth-jwks-url, nothing is fetched from the issuer's own URL, which is then only a name.
	flag, address := "--oauth-issuer", f.Issuer
	if f.KeysURL != "" {
		flag, address = "--oauth-jwks-url", f.KeysURL
	}
	if err := auth.CheckIssuerURL(address); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

// load returns the issuer, or nil if there is none. It sends no request.
func (f *oauthFlags) load(log *slog.Logger) (*auth.Issuer, error) {
	if f.Issuer == "" {
		return nil, nil
	}
	transport, err := auth.IssuerTransport(f.caFile)
	if err != nil {
		return nil, fmt.Errorf("--oauth-ca: %w", err)
	}
	return auth.NewIssuer(f.OAuthSettings, transport, log), nil
}
