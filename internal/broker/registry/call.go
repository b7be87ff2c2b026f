package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// A call is one request.
type call struct {
	*server
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	query url.Values

	client auth.Client
	// name is the subject in the path, or catalog.GlobalSubject.
	name string
	body []byte
}

// mediaTypes are those of requests and answers. The first is the default.
var mediaTypes = []string{"application/vnd.schemaregistry.v1+json", "application/vnd.schemaregistry+json", "application/json"}

func (c *call) acceptedType() string {
	accepted := strings.Join(c.r.Header.Values("Accept"), ",")
	for _, mediaType := range mediaTypes {
		if strings.Contains(accepted, mediaType) {
			return mediaType
		}
	}
	return mediaTypes[0]
}

var errBodyTooLarge = refuse(http.StatusRequestEntityTooLarge, "A request's body may have at most %d bytes.", maxBodyBytes)

// readBody sets c.body, whose memory is counted until release is called.
func (c *call) readBody() (release func(), err error) {
	size := c.r.ContentLength
	switch {
	case size == 0:
		return func() {}, nil
	case size > maxBodyBytes:
		return nil, errBodyTooLarge
	case size < 0:
		size = maxBodyBytes
	}
	if err := c.buffered.Acquire(c.ctx, size); err != nil {
		return nil, err
	}
	release = func() { c.buffered.Release(size) }

	c.body, err = io.ReadAll(io.LimitReader(c.r.Body, maxBodyBytes+1))
	switch {
	case err != nil:
		release()
		return nil, refuse(http.StatusBadRequest, "The request's body cannot be read: %v.", err)
	case len(c.body) > maxBodyBytes:
		release()
		return nil, errBodyTooLarge
	default:
		return release, nil
	}
}

func (c *call) decodeBody(into any) error {
	mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if mediaType != "" && mediaType != "application/octet-stream" && !slices.Contains(mediaTypes, mediaType) {
		return refuse(http.StatusUnsupportedMediaType, "HTTP 415 Unsupported Media Type: send Content-Type: %s", mediaTypes[0])
	}
	if len(bytes.TrimSpace(c.body)) == 0 {
		return refuse(http.StatusUnprocessableEntity, "The request has no body.")
	}
	if err := json.Unmarshal(c.body, into); err != nil {
		return refuse(http.StatusBadRequest, "The request's body is not the JSON that this route takes: %v.", err)
	}
	return nil
}

// flag reports whether a parameter of the query is true.
func (c *call) flag(name string) bool { return strings.EqualFold(c.query.Get(name), "true") }

// refuseParameters fails if the query has one of these parameters, which would change the answer in Confluent's registry.
func (c *call) refuseParameters(names ...string) error {
	for _, name := range names {
		if c.query.Get(name) != "" {
			return refuse(codeNotPermitted, "Yarder does not support the parameter %s.", name)
		}
	}
	return nil
}

// number returns a parameter of the query, or -1 if there is none.
func (c *call) number(name string) (int, error) {
	text := c.query.Get(name)
	if text == "" {
		return -1, nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, refuse(http.StatusBadRequest, "The parameter %s must be a number.", name)
	}
	return int(n), nil
}

// page returns the items that the parameters offset and limit choose. It is never nil, which JSON would show as null.
func page[T any](c *call, items []T) ([]T, error) {
	offset, err := c.number("offset")
	if err != nil {
		return nil, err
	}
	limit, err := c.number("limit")
	if err != nil {
		return nil, err
	}
	items = items[min(max(offset, 0), len(items)):]
	if limit > 0 {
		items = items[:min(limit, len(items))]
	}
	return append([]T{}, items...), nil
}

// version returns the version in the path, which may be schema.Latest.
func (c *call) version() (int, error) {
	text := strings.TrimSpace(c.r.PathValue("version"))
	if strings.EqualFold(text, "latest") {
		return schema.Latest, nil
	}
	version, err := strconv.ParseInt(text, 10, 32)
	if err != nil || (version < 1 && version != schema.Latest) {
		return 0, refuse(codeInvalidVersion,
			"The specified version '%.40s' is not a valid version id. It must be from 1 to 2147483647, or \"latest\".", text)
	}
	return int(version), nil
}

const (
	maxSubjectBytes = auth.MaxName
	// A name such as :.staging:orders is a subject in another context, and :.:orders is in the default one.
	contextPrefix  = ":."
	defaultContext = ":.:"
	everyContext   = ":*:"
)

// subjectName checks the name of a subject, and returns it without the default context.
func subjectName(text string) (string, error) {
	name := strings.TrimPrefix(text, defaultContext)
	switch {
	case strings.HasPrefix(name, contextPrefix), strings.HasPrefix(name, everyContext):
		return "", refuse(codeInvalidSubject, "The subject %.200q names a context, and Yarder has only the default one.", text)
	case len(name) > maxSubjectBytes:
		return "", refuse(codeInvalidSubject, "A subject's name may have at most %d bytes.", maxSubjectBytes)
	case !utf8.ValidString(name), strings.ContainsFunc(name, unicode.IsControl), name == "__GLOBAL", name == "__EMPTY":
		return "", refuse(codeInvalidSubject, "The specified subject %.200q is not valid.", text)
	default:
		return name, nil
	}
}

// subject reads the subject in the path.
func (c *call) subject() (catalog.Subject, error) { return c.Catalog.Subject(c.ctx, c.name) }

// shownVersions leaves out the soft-deleted versions, unless the query asks for them.
func (c *call) shownVersions(versions []catalog.SubjectVersion) []catalog.SubjectVersion {
	if c.flag("deleted") {
		return versions
	}
	return slices.DeleteFunc(slices.Clone(versions), func(v catalog.SubjectVersion) bool { return v.Deleted })
}

// findVersion returns the version with a number, or the last one for schema.Latest.
func findVersion(versions []catalog.SubjectVersion, number int) (catalog.SubjectVersion, bool) {
	for _, v := range slices.Backward(versions) {
		if v.Version == number || number == schema.Latest {
			return v, true
		}
	}
	return catalog.SubjectVersion{}, false
}
