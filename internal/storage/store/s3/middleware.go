package s3

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// leaveAcceptEncodingUnsigned stops the SDK from setting a header that Google's
// S3 API rewrites. The transport sets it after signing.
func leaveAcceptEncodingUnsigned(stack *middleware.Stack) error {
	_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip") // some operations lack it
	return nil
}

// leaveOutOperationID removes the x-id parameter, with which the SDK names its operation, before
// the request is signed. It is no part of S3's API, and some servers refuse a parameter that they do not know.
func leaveOutOperationID(stack *middleware.Stack) error {
	remove := func(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (
		middleware.BuildOutput, middleware.Metadata, error,
	) {
		if request, ok := in.Request.(*smithyhttp.Request); ok {
			parameters := strings.Split(request.URL.RawQuery, "&")
			parameters = slices.DeleteFunc(parameters, func(p string) bool { return strings.HasPrefix(p, "x-id=") })
			request.URL.RawQuery = strings.Join(parameters, "&")
		}
		return next.HandleBuild(ctx, in)
	}
	return stack.Build.Add(middleware.BuildMiddlewareFunc("LeaveOutOperationID", remove), middleware.After)
}
