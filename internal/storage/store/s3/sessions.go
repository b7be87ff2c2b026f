package s3

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// S3 Express wants requests signed with the keys of a session, which lasts for five minutes. The SDK can
// keep sessions itself, but it reduces a failure of CreateSession to text. A 503 could then not be told
// from a missing permission, and would not be retried. So Yarder keeps them, and carries the failure past the SDK.

const renewSessionEarly = time.Minute

// sessions implements the SDK's ExpressCredentialsProvider for one bucket.
type sessions struct{ keyCache }

func newSessions(b *Bucket) *sessions {
	return &sessions{keyCache: keyCache{
		Fetch:   b.createSession,
		RenewAt: func(keys aws.Credentials) time.Time { return keys.Expires.Add(-renewSessionEarly) },
	}}
}

// sessionErrorKey is the context key of the *error in which Retrieve leaves its failure.
type sessionErrorKey struct{}

// Retrieve returns the keys of the current session.
func (s *sessions) Retrieve(ctx context.Context, _ string) (aws.Credentials, error) {
	keys, err := s.Get(ctx)
	if slot, ok := ctx.Value(sessionErrorKey{}).(*error); ok {
		*slot = err
	}
	return keys, err
}

// A sessionError is the failure to get a session for a request, which was therefore never sent.
type sessionError struct{ cause error }

func (e *sessionError) Error() string { return "create an S3 Express session: " + e.cause.Error() }

// classify leaves the status out, since it says nothing about the request: a 404 is not about its object.
func (e *sessionError) classify() *store.Error {
	failure, ok := errors.AsType[*store.Error](e.cause)
	if !ok {
		// The request's context ended while it waited for the session.
		return &store.Error{Class: store.Transient, Err: e}
	}
	class := failure.Class
	if class != store.Transient && class != store.Throttled && class != store.Denied {
		class = store.Permanent
	}
	withoutHint := *failure
	withoutHint.Hint = ""
	return &store.Error{Class: class, Err: &sessionError{cause: &withoutHint}, Hint: failure.Hint}
}

// keepSessionError makes an operation fail with a *sessionError in place of the SDK's text.
func keepSessionError(stack *middleware.Stack) error {
	keep := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
		middleware.InitializeOutput, middleware.Metadata, error,
	) {
		var cause error
		out, metadata, err := next.HandleInitialize(context.WithValue(ctx, sessionErrorKey{}, &cause), in)
		if cause != nil {
			err = &sessionError{cause: cause}
		}
		return out, metadata, err
	}
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("KeepSessionError", keep), middleware.Before)
}

func (b *Bucket) createSession(ctx context.Context) (aws.Credentials, time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	out, err := b.client.CreateSession(ctx, &sdk.CreateSessionInput{Bucket: b.name})
	if err != nil {
		return aws.Credentials{}, time.Time{}, b.classify(err, "s3express:CreateSession")
	}
	if out.Credentials == nil || out.Credentials.Expiration == nil {
		return aws.Credentials{}, time.Time{}, store.Errorf(store.Transient, "the reply holds no keys")
	}
	keys := aws.Credentials{
		AccessKeyID:     aws.ToString(out.Credentials.AccessKeyId),
		SecretAccessKey: aws.ToString(out.Credentials.SecretAccessKey),
		SessionToken:    aws.ToString(out.Credentials.SessionToken),
		CanExpire:       true,
		Expires:         *out.Credentials.Expiration,
	}
	return keys, keys.Expires, nil
}
