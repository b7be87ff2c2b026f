package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// These are Confluent's error codes. The first three digits of each are its HTTP status.
const (
	codeForbidden = 40301

	codeSubjectNotFound       = 40401
	codeVersionNotFound       = 40402
	codeSchemaNotFound        = 40403
	codeSubjectSoftDeleted    = 40404
	codeSubjectNotSoftDeleted = 40405
	codeVersionSoftDeleted    = 40406
	codeVersionNotSoftDeleted = 40407
	codeNoSubjectConfig       = 40408
	codeNoSubjectMode         = 40409

	// codeIncompatible is the bare status, as Confluent's releases up to 8.1 send it. Later ones send 40901.
	codeIncompatible = http.StatusConflict

	codeInvalidSchema  = 42201
	codeInvalidVersion = 42202
	codeInvalidLevel   = 42203
	codeInvalidMode    = 42204
	codeNotPermitted   = 42205
	codeReferenced     = 42206
	codeInvalidSubject = 42208
	codeTooLarge       = 42209
	codeInvalidRuleSet = 42210

	codeStoreError = 50001
	codeTimeout    = 50002
)

// An apiError is the body of every answer but a success. Its code is one of those above, or a bare HTTP status.
type apiError struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func (e *apiError) Error() string { return e.Message }

func (e *apiError) status() int {
	if e.Code >= 10000 {
		return e.Code / 100
	}
	return e.Code
}

func refuse(code int, format string, args ...any) *apiError {
	return &apiError{Code: code, Message: fmt.Sprintf(format, args...)}
}

// refuseWithStatus is for what Confluent leaves to its web server.
func refuseWithStatus(status int) *apiError {
	return refuse(status, "HTTP %d %s", status, http.StatusText(status))
}

func subjectNotFound(name string) error {
	return refuse(codeSubjectNotFound, "Subject '%s' not found.", name)
}

func versionNotFound(version int) error {
	return refuse(codeVersionNotFound, "Version %d not found.", version)
}

var errSchemaNotFound = refuse(codeSchemaNotFound, "Schema not found")

// refusalOf returns what a client is told of an error, or nil if that is a fault of the broker's.
func refusalOf(err error) *apiError {
	if refusal, ok := errors.AsType[*apiError](err); ok {
		return refusal
	}
	if invalid, ok := errors.AsType[*schema.InvalidError](err); ok {
		return refuse(codeInvalidSchema, "Invalid schema: %v", invalid)
	}
	switch {
	case errors.Is(err, schema.ErrNotFound):
		return errSchemaNotFound
	case errors.Is(err, catalog.ErrRegistryFull):
		return refuse(codeNotPermitted, "%v", err)
	default:
		return nil
	}
}

// faultOf does not repeat the error, which may name the database. The log has it.
func faultOf(ctx context.Context) *apiError {
	if ctx.Err() != nil {
		return refuse(codeTimeout, "The request was not finished within %s. A change may or may not have been made.", requestTimeout)
	}
	return refuse(codeStoreError, "The request failed, and the broker's log has the cause. A change may or may not have been made.")
}
