package web

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxMessage bounds how much of a store's own words an error repeats.
const maxMessage = 300

// statusClientClosedRequest is how Google's store, MinIO and nginx say that a request broke off on its way.
const statusClientClosedRequest = 499

// Clip shortens text that came from a store, so that an error can repeat it.
func Clip(text string) string {
	if len(text) > maxMessage {
		return strings.ToValidUTF8(text[:maxMessage], "") + "…"
	}
	return text
}

// ClassOf returns what an HTTP status alone says.
func ClassOf(status int) store.Class {
	switch status {
	case http.StatusNotFound:
		return store.NotFound
	case http.StatusRequestedRangeNotSatisfiable:
		return store.OutOfRange
	case http.StatusUnauthorized, http.StatusForbidden:
		return store.Denied
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return store.Throttled
	case http.StatusRequestTimeout, statusClientClosedRequest:
		return store.Transient
	case http.StatusNotImplemented:
		return store.Permanent
	}
	if status >= http.StatusInternalServerError {
		return store.Transient
	}
	return store.Permanent
}

// Unanswered describes a request that ended without a whole reply.
func Unanswered(err error) *store.Error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		// The URL is left out, since it may hold a secret.
		err = withURL.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		hint := "add the store's CA to the trust store, and use a name that its certificate holds"
		return &store.Error{Class: store.Permanent, Err: err, Hint: hint}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return &store.Error{Class: store.Permanent, Err: err, Hint: "does the endpoint need http:// instead of https://?"}
	}
	return &store.Error{Class: store.Transient, Err: err, Unsettled: !failedToConnect(err)}
}

// failedToConnect reports whether a request failed before any of it could reach the store.
func failedToConnect(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return false
	}
	return failure.Op == "dial" || failure.Op == "proxyconnect" || failure.Op == "socks connect"
}

// Refused describes an answer with an error status.
func Refused(status int, code, message string) *store.Error {
	// A gateway that gave up waiting has not stopped the store behind it.
	unsettled := status == http.StatusGatewayTimeout || status == statusClientClosedRequest
	failure := &store.Error{Status: status, Class: ClassOf(status), Code: Clip(code), Unsettled: unsettled}

	// A message such as "Access Denied" adds nothing to the code AccessDenied.
	repeatsCode := strings.ReplaceAll(message, " ", "") == code
	if message != "" && !repeatsCode {
		failure.Err = errors.New(Clip(message))
	}
	return failure
}

// IgnoreMissing returns nil if err says that an object or an upload is not there, and otherwise err.
func IgnoreMissing(err error) error {
	if class := store.ClassOf(err); class == store.NotFound || class == store.UploadGone {
		return nil
	}
	return err
}

// CheckEndpoint reports why text is not the URL of a store. It never
// repeats text, which may hold a password.
func CheckEndpoint(text string) error {
	endpoint, err := url.Parse(text)
	switch {
	case err != nil, endpoint.Hostname() == "", endpoint.Scheme != "http" && endpoint.Scheme != "https":
		return errors.New("must be a URL such as https://store.example.com:9000")
	case endpoint.User != nil, endpoint.RawQuery != "", endpoint.Fragment != "":
		return errors.New("must hold no user, password, query or fragment")
	}
	return nil
}
