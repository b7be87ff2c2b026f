package schema

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	remoteTimeout = 10 * time.Second
	// maxReplyBytes bounds a reply, in which JSON's escapes may have made a schema's text several times longer.
	maxReplyBytes = 8 * MaxTextBytes
)

// remote is another registry, reached by Confluent's REST API.
type remote struct {
	client  *sr.Client
	address string // with no user or password
}

// NewRemote returns the registry at an http or https URL, and sends it nothing yet.
// The URL may hold a user and a password, and no error repeats them.
func NewRemote(address string) (Source, error) {
	address, user, err := SplitRegistryURL(address)
	if err != nil {
		return nil, err
	}

	options := []sr.ClientOpt{
		sr.URLs(address),
		sr.UserAgent("yarder"),
		sr.HTTPClient(&http.Client{Timeout: remoteTimeout, Transport: boundedReplies{http.DefaultTransport}}),
	}
	if user != nil {
		password, _ := user.Password()
		options = append(options, sr.BasicAuth(user.Username(), password))
	}
	client, err := sr.NewClient(options...)
	if err != nil {
		return nil, fmt.Errorf("the schema registry at %s: %w", address, err)
	}
	return &remote{client: client, address: address}, nil
}

// SplitRegistryURL checks a registry's URL, and takes its user and password out. What is left may be shown.
func SplitRegistryURL(text string) (address string, user *url.Userinfo, err error) {
	parsed, err := url.Parse(text)
	if err != nil || !isRegistryURL(parsed) {
		// Neither the text nor the parser's error is quoted, because both may hold the password.
		return "", nil, errors.New("a schema registry's URL must look like http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], " +
			"with any of / ? # @ % in the password percent-encoded")
	}
	user = parsed.User
	parsed.User = nil
	return strings.TrimRight(parsed.String(), "/"), user, nil
}

// isRegistryURL also refuses what a password with an unescaped / ? or # parses as, in which part of it would pass for the path.
func isRegistryURL(u *url.URL) bool {
	if u.Scheme != "http" && u.Scheme != "https" {
		return false
	}
	return u.Host != "" && u.RawQuery == "" && u.Fragment == "" && !strings.Contains(u.Path, "@")
}

func (r *remote) ByID(ctx context.Context, id int) (Definition, error) {
	found, err := r.client.SchemaByID(ctx, id)
	if err != nil {
		return Definition{}, r.explain(err)
	}
	return definitionOf(found), nil
}

func (r *remote) BySubject(ctx context.Context, subject string, version int) (int, Definition, error) {
	if version != Latest {
		// A version that was soft-deleted still serves the schemas that refer to it.
		ctx = sr.WithParams(ctx, sr.ShowDeleted)
	}
	found, err := r.client.SchemaByVersion(ctx, subject, version)
	if err != nil {
		return 0, Definition{}, r.explain(err)
	}
	return found.ID, definitionOf(found.Schema), nil
}

// explain returns ErrNotFound only for the registry's own codes. A bare 404 may come from a proxy or a wrong path,
// and must not make sound records look invalid.
func (r *remote) explain(err error) error {
	reply, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		return fmt.Errorf("ask the schema registry at %s: %w", r.address, err)
	}
	switch reply.ErrorCode {
	case sr.ErrSubjectNotFound.Code, sr.ErrVersionNotFound.Code, sr.ErrSchemaNotFound.Code:
		return ErrNotFound
	}
	status := fmt.Sprintf("%d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	if reply.Message == "" {
		return fmt.Errorf("the schema registry at %s answered %s", r.address, status)
	}
	return fmt.Errorf("the schema registry at %s answered %s: %.200q", r.address, status, reply.Message)
}

func definitionOf(found sr.Schema) Definition {
	d := Definition{Kind: Kind(found.Type.String()), Text: found.Schema}
	for _, r := range found.References {
		d.References = append(d.References, Reference{Name: r.Name, Subject: r.Subject, Version: r.Version})
	}
	return d
}

// boundedReplies fails the reading of a reply that is longer than maxReplyBytes.
type boundedReplies struct {
	next http.RoundTripper
}

func (b boundedReplies) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
	return response, nil
}
