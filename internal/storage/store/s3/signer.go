package s3

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// A signer takes a new v4.Signer whenever the secret changes. A v4.Signer caches its signing
// key by the access key's id and the date, so it would go on with the old secret until midnight.
type signer struct {
	mu      sync.Mutex
	secret  string
	current *v4.Signer
}

// SignHTTP implements the SDK's HTTPSignerV4.
func (s *signer) SignHTTP(
	ctx context.Context, keys aws.Credentials, request *http.Request,
	payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions),
) error {
	return s.forSecret(keys.SecretAccessKey).SignHTTP(ctx, keys, request, payloadHash, service, region, at, options...)
}

func (s *signer) forSecret(secret string) *v4.Signer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || secret != s.secret {
		s.secret = secret
		// S3, unlike other AWS services, signs the path without escaping it a second time.
		s.current = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	}
	return s.current
}
