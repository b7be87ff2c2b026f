package carry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

const (
	requestTimeout = 10 * time.Second
	// maxAnswerBytes has room for the names of as many subjects as Yarder takes.
	maxAnswerBytes = 32 << 20
)

// notFoundCodes are Confluent's for a subject, a version, a schema and a subject's configuration.
// A bare 404 may come from a proxy or a wrong path, and must not pass for a deletion.
var notFoundCodes = []int{40401, 40402, 40403, 40408}

// A remote is the source's registry. It is sent nothing but GET. It implements schema.Source, for references.
//
// It keeps the answers as they come, since franz-go's client would drop the fields that it does not know.
type remote struct {
	// address has no user or password.
	address string
	user    *url.Userinfo
	client  *http.Client
}

func newRemote(r migration.Registry) (*remote, error) {
	address, user, err := schema.SplitRegistryURL(r.URL)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: checkers, IdleConnTimeout: time.Minute}
	if r.CA != "" {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(r.CA)) {
			return nil, errors.New("the CA of the source's schema registry holds no certificate in PEM")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	client := &http.Client{
		Transport: transport,
		Timeout:   requestTimeout,
		// The password goes only to the address that the operator gave.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &remote{address: address, user: user, client: client}, nil
}

// get decodes the answer for a path. It returns schema.ErrNotFound if the registry says that there is no such thing.
func (r *remote) get(ctx context.Context, path string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.address+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/vnd.schemaregistry.v1+json, application/json")
	request.Header.Set("User-Agent", "yarder")
	if r.user != nil {
		password, _ := r.user.Password()
		request.SetBasicAuth(r.user.Username(), password)
	}

	response, err := r.client.Do(request)
	if err != nil {
		return fmt.Errorf("ask the source's schema registry: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes))
	if err != nil {
		return fmt.Errorf("read %s%s: %w", r.address, path, err)
	}
	if response.StatusCode != http.StatusOK {
		return r.explain(path, response.StatusCode, body)
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("%s%s does not answer as a schema registry does: %w", r.address, path, err)
	}
	return nil
}

// A statusError is an answer other than a success. It leaves out the body, in which a proxy might repeat the request's password.
type statusError struct {
	url          string
	status, code int
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("GET %s: %d %s", e.url, e.status, http.StatusText(e.status))
	if e.code != 0 && e.code != e.status {
		text += fmt.Sprintf(", error code %d", e.code)
	}
	switch e.status {
	case http.StatusUnauthorized:
		return text + " (check the user in --source-schema-registry, and --source-schema-registry-password-file)"
	case http.StatusForbidden:
		return text + " (the user must be allowed to read every subject and its configuration)"
	default:
		return text
	}
}

func (r *remote) explain(path string, status int, body []byte) error {
	var answer struct {
		Code int `json:"error_code"`
	}
	_ = json.Unmarshal(body, &answer) // A body that is not JSON has no code.
	if slices.Contains(notFoundCodes, answer.Code) {
		return schema.ErrNotFound
	}
	return &statusError{url: r.address + path, status: status, code: answer.Code}
}

// subjects returns the names in order, with those of the subjects that have been soft-deleted.
func (r *remote) subjects(ctx context.Context) (names []string, err error) {
	err = r.get(ctx, "/subjects?deleted=true", &names)
	slices.Sort(names)
	return slices.Compact(names), err
}

// versions says for each version of a subject whether it has been soft-deleted. A subject that is not there has none.
func (r *remote) versions(ctx context.Context, subject string) (isDeleted map[int]bool, err error) {
	// In this order, a version that is registered between the two requests does not look deleted.
	isDeleted = map[int]bool{}
	for _, withDeleted := range []bool{true, false} {
		var numbers []int
		err := r.get(ctx, "/subjects/"+url.PathEscape(subject)+"/versions?deleted="+strconv.FormatBool(withDeleted), &numbers)
		if err != nil && !errors.Is(err, schema.ErrNotFound) {
			return nil, err
		}
		for _, number := range numbers {
			isDeleted[number] = withDeleted
		}
	}
	return isDeleted, nil
}

func (r *remote) version(ctx context.Context, subject string, number int) (*registry.ForeignVersion, error) {
	found := &registry.ForeignVersion{}
	return found, r.get(ctx, fmt.Sprintf("/subjects/%s/versions/%d?deleted=true", url.PathEscape(subject), number), found)
}

// config returns a subject's own configuration, or the registry's, as registry.ForeignConfig does.
func (r *remote) config(ctx context.Context, subject string) (stored string, unsupported []string, err error) {
	path := "/config"
	if subject != catalog.GlobalSubject {
		path += "/" + url.PathEscape(subject) + "?defaultToGlobal=false"
	}
	var answer json.RawMessage
	err = r.get(ctx, path, &answer)
	if errors.Is(err, schema.ErrNotFound) {
		return "", nil, nil
	}
	if err != nil {
		return "", nil, err
	}
	return registry.ForeignConfig(answer)
}

// highestID returns the highest id that the registry has given out, or 0 if it does not say. It can be asked only by way of an id.
func (r *remote) highestID(ctx context.Context, anyID int) (int, error) {
	var answer struct {
		MaxID int `json:"maxId"`
	}
	err := r.get(ctx, fmt.Sprintf("/schemas/ids/%d?fetchMaxId=true", anyID), &answer)
	if errors.Is(err, schema.ErrNotFound) {
		return 0, nil
	}
	return answer.MaxID, err
}

// subjectsOf returns the subjects that have the schema with an id.
func (r *remote) subjectsOf(ctx context.Context, id int) (names []string, err error) {
	err = r.get(ctx, fmt.Sprintf("/schemas/ids/%d/subjects?deleted=true", id), &names)
	if errors.Is(err, schema.ErrNotFound) {
		return nil, nil
	}
	return names, err
}

func (r *remote) ByID(ctx context.Context, id int) (schema.Definition, error) {
	var found registry.ForeignVersion
	err := r.get(ctx, fmt.Sprintf("/schemas/ids/%d", id), &found)
	return found.Definition(), err
}

func (r *remote) BySubject(ctx context.Context, subject string, number int) (int, schema.Definition, error) {
	found, err := r.version(ctx, subject, number)
	return found.ID(), found.Definition(), err
}
