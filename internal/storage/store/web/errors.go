package web

import (
	"crypto/tls"
	"errors"
	"fmt"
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

// Clip shortens a store's own words.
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
		err = withURL.Err // the URL may hold a secret
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &store.Error{Class: store.Permanent, Err: err, Hint: "add the store's CA to the trust store, and use a name that its certificate holds"}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return &store.Error{Class: store.Permanent, Err: err, Hint: "does the endpoint need http:// instead of https://?"}
	}
	op, ok := errors.AsType[*net.OpError](err)
	neverSent := ok && (op.Op == "dial" || op.Op == "proxyconnect" || op.Op == "socks connect")
	return &store.Error{Class: store.Transient, Err: err, Unsettled: !neverSent}
}

// Refused describes an answer with an error status.
func Refused(status int, code, message string) *store.Error {
	// A gateway that gave up waiting has not stopped the store behind it.
	unsettled := status == http.StatusGatewayTimeout || status == statusClientClosedRequest
	failure := &store.Error{Status: status, Class: ClassOf(status), Code: Clip(code), Unsettled: unsettled}
	if message != "" && strings.ReplaceAll(message, " ", "") != code {
		failure.Err = errors.New(Clip(message))
	}
	return failure
}

// IgnoreMissing makes success of an object or an upload that is not there.
func IgnoreMissing(err error) error {
	if class := store.ClassOf(err); class == store.NotFound || class == store.UploadGone {
		return nil
	}
	return err
}

// CheckEndpoint reports why text is not the URL of a store. It never
// repeats text, which may hold a password.
func CheckEndpoint(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return fmt.Errorf("must be a URL such as https://store.example.com:9000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return fmt.Errorf("must hold no user, password, query or fragment")
	}
	return nil
}
