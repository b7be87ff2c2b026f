package warehouse

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog/rest"
)

// OutsideConfig says how another's REST catalog is reached.
type OutsideConfig struct {
	URL string
	// Properties have the names that Iceberg's clients give them.
	Properties map[string]string
	// At most one of these is set. Token returns a bearer token, and Credential an OAuth client's ID:SECRET.
	// They are called again after a request has failed.
	Token      func() (string, error)
	Credential func() (string, error)
}

const (
	headerPrefix   = "header."
	tokenURL       = "oauth2-server-uri"
	signingEnabled = "rest.sigv4-enabled"
	signingRegion  = "rest.signing-region"
	signingName    = "rest.signing-name"
)

// Check refuses what cannot work. Its errors repeat no value, since one may be a secret by mistake.
func (c OutsideConfig) Check() error {
	if err := checkURL(c.URL); err != nil {
		return err
	}
	known := []string{"warehouse", "prefix", "scope", "audience", "resource", tokenURL, signingEnabled, signingRegion, signingName}
	for name, value := range c.Properties {
		switch {
		case name == "token", name == "credential", strings.EqualFold(name, headerPrefix+"Authorization"):
			return fmt.Errorf("%s is a secret, so it goes in a file and not in a property", name)
		case !slices.Contains(known, name) && !strings.HasPrefix(name, headerPrefix):
			return fmt.Errorf("%.30q is not a property; those are %s and %sNAME", name, strings.Join(known, ", "), headerPrefix)
		case name == signingEnabled && value != "true" && value != "false":
			return fmt.Errorf("%s must be true or false", name)
		case name == tokenURL && checkURL(value) != nil:
			return fmt.Errorf("%s: %w", name, checkURL(value))
		}
	}

	isSigned := c.Properties[signingEnabled] == "true"
	switch {
	case c.Token != nil && c.Credential != nil, isSigned && (c.Token != nil || c.Credential != nil):
		return errors.New("give only one of a token, a credential and " + signingEnabled)
	case isSigned && c.Properties[signingName] == "":
		return fmt.Errorf("%s needs %s, such as glue or execute-api", signingEnabled, signingName)
	default:
		return nil
	}
}

func checkURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil, u.Host == "", u.Scheme != "http" && u.Scheme != "https":
		return errors.New("it is not a URL such as https://host/path")
	case u.User != nil, u.RawQuery != "", u.Fragment != "":
		return errors.New("the URL takes no credentials and no options")
	default:
		return nil
	}
}

// clientOptions also returns the secret that is among them.
func (c OutsideConfig) clientOptions() (options []rest.Option, secret string, err error) {
	p := c.Properties
	// The broker has credentials of its own for the bucket. A catalog that is asked for some may refuse the whole request.
	headers := map[string]string{"X-Iceberg-Access-Delegation": ""}
	for name, value := range p {
		if header, ok := strings.CutPrefix(name, headerPrefix); ok {
			headers[http.CanonicalHeaderKey(header)] = value
		}
	}
	options = []rest.Option{
		rest.WithWarehouseLocation(p["warehouse"]),
		rest.WithPrefix(p["prefix"]),
		rest.WithScope(p["scope"]),
		rest.WithAudience(p["audience"]),
		rest.WithResource(p["resource"]),
		rest.WithHeaders(headers),
		rest.WithAdditionalProps(iceberg.Properties{"snapshot-loading-mode": string(rest.SnapshotModeAll)}),
	}
	if p[signingEnabled] == "true" {
		options = append(options, rest.WithSigV4RegionSvc(p[signingRegion], p[signingName]))
	}
	if p[tokenURL] != "" {
		address, err := url.Parse(p[tokenURL])
		if err != nil {
			return nil, "", err
		}
		options = append(options, rest.WithAuthURI(address))
	}

	switch {
	case c.Token != nil:
		secret, err = c.Token()
		options = append(options, rest.WithOAuthToken(secret))
	case c.Credential != nil:
		secret, err = c.Credential()
		options = append(options, rest.WithCredential(secret))
		if _, afterID, hasID := strings.Cut(secret, ":"); hasID {
			secret = afterID
		}
	}
	return options, secret, err
}
