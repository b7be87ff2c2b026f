package s3

import (
	"errors"
	"net/http"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

const (
	hintKeys   = "check the access key and the secret"
	hintRegion = "check the region and the endpoint"
	hintToken  = "the session token is wrong or has expired"

	readLifecycle = "s3:GetLifecycleConfiguration"
)

// byCode holds the error codes that say more than their status does.
var byCode = map[string]struct {
	class store.Class
	hint  string
}{
	"NoSuchBucket":                   {store.Permanent, "create the bucket, or check its name and the path-style setting"},
	"NoSuchUpload":                   {store.UploadGone, ""},
	"InvalidPart":                    {store.UploadGone, ""},
	"InvalidRange":                   {store.OutOfRange, ""},
	"BadDigest":                      {store.Corrupt, ""},
	"InvalidDigest":                  {store.Corrupt, ""},
	"XAmzContentChecksumMismatch":    {store.Corrupt, ""},
	"XAmzContentSHA256Mismatch":      {store.Corrupt, ""},
	"SlowDown":                       {store.Throttled, ""},
	"Throttling":                     {store.Throttled, ""},
	"ThrottlingException":            {store.Throttled, ""},
	"RequestLimitExceeded":           {store.Throttled, ""},
	"RequestThrottled":               {store.Throttled, ""},
	"TooManyRequestsException":       {store.Throttled, ""},
	"BandwidthLimitExceeded":         {store.Throttled, ""},
	"KMS.ThrottlingException":        {store.Throttled, "an S3 Bucket Key saves most calls to KMS"},
	"KMS.KMSInternalException":       {store.Transient, ""},
	"KMS.DependencyTimeoutException": {store.Transient, ""},
	"KMS.KeyUnavailableException":    {store.Transient, ""},
	"UserNetworkTooSlow":             {store.Transient, "the store allows one request only so long: use smaller parts, or fewer at once"},
	"RequestTimeoutException":        {store.Transient, ""},
	"RequestTimeout":                 {store.Transient, ""},
	"IncompleteBody":                 {store.Transient, ""},
	"OperationAborted":               {store.Transient, ""},
	"ConditionalRequestConflict":     {store.Transient, ""},
	"AccessDenied":                   {store.Denied, ""},
	"InvalidAccessKeyId":             {store.Denied, hintKeys},
	"SignatureDoesNotMatch":          {store.Denied, hintKeys},
	"ExpiredToken":                   {store.Denied, hintToken},
	"ExpiredTokenException":          {store.Denied, hintToken},
	"SecurityTokenExpired":           {store.Denied, hintToken},
	"InvalidToken":                   {store.Denied, hintToken},
	"TokenRefreshRequired":           {store.Denied, hintToken},
	"RequestTimeTooSkewed":           {store.Denied, "this machine's clock differs from the store's"},
	"PermanentRedirect":              {store.Permanent, hintRegion},
	"AuthorizationHeaderMalformed":   {store.Permanent, hintRegion},
	"InvalidObjectState":             {store.Permanent, "the object is archived: restore it, and keep lifecycle rules off live segments"},
}

// classify turns an SDK error into a *store.Error. permission is what the request needs.
func (b *Bucket) classify(err error, permission string) error {
	if err == nil {
		return nil
	}
	if cause, ok := errors.AsType[*sessionError](err); ok {
		return cause.classify()
	}
	if cause, ok := errors.AsType[*identityError](err); ok {
		return &store.Error{Class: store.Denied, Err: cause}
	}
	answer, isAnswer := errors.AsType[smithy.APIError](err)
	reply, hasReply := errors.AsType[*smithyhttp.ResponseError](err)
	if !hasReply {
		if op, ok := errors.AsType[*smithy.OperationError](err); ok {
			err = op.Err
		}
		return &store.Error{Class: store.Permanent, Err: err} // the request could not be built
	}
	if !isAnswer && reply.HTTPStatusCode() < http.StatusMultipleChoices {
		if sent, ok := errors.AsType[*smithyhttp.RequestSendError](reply.Err); ok {
			return web.Unanswered(sent.Err)
		}
		return web.Unanswered(reply.Err)
	}

	var code, message string
	if isAnswer {
		code, message = answer.ErrorCode(), answer.ErrorMessage()
	}
	failure := web.Refused(reply.HTTPStatusCode(), code, message)
	if known, ok := byCode[failure.Code]; ok {
		failure.Class, failure.Hint = known.class, known.hint
	}
	if failure.Class == store.Denied && failure.Hint == "" {
		failure.Hint = "the role needs " + b.missingPermission(permission, message)
	}
	if failure.Hint == hintToken {
		b.dropKeys()
	}
	return failure
}

// missingPermission returns what a denied request lacks. permission is what it needs on an ordinary bucket.
func (b *Bucket) missingPermission(permission, message string) string {
	switch {
	case strings.Contains(message, "kms:"):
		return "kms:GenerateDataKey and kms:Decrypt on the bucket's key"
	case !isDirectoryBucket(*b.name):
		return permission
	case permission == readLifecycle:
		return "s3express:GetLifecycleConfiguration"
	}
	return "s3express:CreateSession"
}

// dropKeys has the next request fetch its keys anew.
func (b *Bucket) dropKeys() {
	b.sessions.Invalidate()
	if chosen, ok := b.identity.(*identity); ok {
		chosen.invalidate()
	}
}

// classifyHead is classify for a HEAD. Its answer has no body, so an expired token shows only as a 400.
func (b *Bucket) classifyHead(err error) error {
	err = b.classify(err, "s3:GetObject")
	if failure, ok := errors.AsType[*store.Error](err); ok && failure.Status == http.StatusBadRequest {
		failure.Class = store.Denied
		failure.Hint = "the session token may have expired; if not, " + hintRegion
		b.dropKeys()
	}
	return err
}

// classifyUpload is classify for a request about an upload id, where every 404
// but a missing bucket means that the upload is gone: Ceph says NoSuchKey.
func (b *Bucket) classifyUpload(err error, permission string) error {
	err = b.classify(err, permission)
	if failure, ok := errors.AsType[*store.Error](err); ok && failure.Class == store.NotFound {
		failure.Class = store.UploadGone
	}
	return err
}
