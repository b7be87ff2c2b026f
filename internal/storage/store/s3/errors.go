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
	hintKeys     = "check the access key and the secret"
	hintRegion   = "check the region and the endpoint"
	hintToken    = "the session token is wrong or has expired"
	hintNoBucket = "create the bucket, or check its name and the path-style setting"
	hintTooSlow  = "the store allows one request only so long: use smaller parts, or fewer at once"
	hintArchived = "the object is archived: restore it, and keep lifecycle rules off live segments"

	readLifecycle = "s3:GetLifecycleConfiguration"
)

// byCode holds the error codes that say more than their status does.
var byCode = map[string]struct {
	class store.Class
	hint  string
}{
	"NoSuchBucket":                   {class: store.Permanent, hint: hintNoBucket},
	"NoSuchUpload":                   {class: store.UploadGone},
	"InvalidPart":                    {class: store.UploadGone},
	"InvalidRange":                   {class: store.OutOfRange},
	"BadDigest":                      {class: store.Corrupt},
	"InvalidDigest":                  {class: store.Corrupt},
	"XAmzContentChecksumMismatch":    {class: store.Corrupt},
	"XAmzContentSHA256Mismatch":      {class: store.Corrupt},
	"SlowDown":                       {class: store.Throttled},
	"Throttling":                     {class: store.Throttled},
	"ThrottlingException":            {class: store.Throttled},
	"RequestLimitExceeded":           {class: store.Throttled},
	"RequestThrottled":               {class: store.Throttled},
	"TooManyRequestsException":       {class: store.Throttled},
	"BandwidthLimitExceeded":         {class: store.Throttled},
	"KMS.ThrottlingException":        {class: store.Throttled, hint: "an S3 Bucket Key saves most calls to KMS"},
	"KMS.KMSInternalException":       {class: store.Transient},
	"KMS.DependencyTimeoutException": {class: store.Transient},
	"KMS.KeyUnavailableException":    {class: store.Transient},
	"UserNetworkTooSlow":             {class: store.Transient, hint: hintTooSlow},
	"RequestTimeoutException":        {class: store.Transient},
	"RequestTimeout":                 {class: store.Transient},
	"IncompleteBody":                 {class: store.Transient},
	"OperationAborted":               {class: store.Transient},
	"ConditionalRequestConflict":     {class: store.Transient},
	"AccessDenied":                   {class: store.Denied},
	"InvalidAccessKeyId":             {class: store.Denied, hint: hintKeys},
	"SignatureDoesNotMatch":          {class: store.Denied, hint: hintKeys},
	"ExpiredToken":                   {class: store.Denied, hint: hintToken},
	"ExpiredTokenException":          {class: store.Denied, hint: hintToken},
	"SecurityTokenExpired":           {class: store.Denied, hint: hintToken},
	"InvalidToken":                   {class: store.Denied, hint: hintToken},
	"TokenRefreshRequired":           {class: store.Denied, hint: hintToken},
	"RequestTimeTooSkewed":           {class: store.Denied, hint: "this machine's clock differs from the store's"},
	"PermanentRedirect":              {class: store.Permanent, hint: hintRegion},
	"AuthorizationHeaderMalformed":   {class: store.Permanent, hint: hintRegion},
	"InvalidObjectState":             {class: store.Permanent, hint: hintArchived},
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

	apiError, isAPIError := errors.AsType[smithy.APIError](err)
	reply, hasReply := errors.AsType[*smithyhttp.ResponseError](err)
	if !hasReply {
		if op, ok := errors.AsType[*smithy.OperationError](err); ok {
			err = op.Err
		}
		// The request could not be built, so another attempt would fail in the same way.
		return &store.Error{Class: store.Permanent, Err: err}
	}
	if !isAPIError && reply.HTTPStatusCode() < http.StatusMultipleChoices {
		if sent, ok := errors.AsType[*smithyhttp.RequestSendError](reply.Err); ok {
			return web.Unanswered(sent.Err)
		}
		return web.Unanswered(reply.Err)
	}

	var code, message string
	if isAPIError {
		code = apiError.ErrorCode()
		message = apiError.ErrorMessage()
	}
	failure := web.Refused(reply.HTTPStatusCode(), code, message)
	if known, ok := byCode[failure.Code]; ok {
		failure.Class = known.class
		failure.Hint = known.hint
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
