package stores_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/test/faultproxy"
)

func TestACorrectedSecretIsUsedAtOnce(t *testing.T) {
	i := newIdentities(t)
	path := file(t, "aws.access.key.id=file1\naws.secret.access.key=mistyped\n")
	bucket, err := i.open(t, s3.Credentials{Source: s3.File, Path: path})
	require.NoError(t, err)
	require.ErrorContains(t, bucket.Delete(t.Context(), "k"), "SignatureDoesNotMatch")

	require.NoError(t, os.WriteFile(path, []byte("aws.access.key.id=file1\naws.secret.access.key=secret-of-file1\n"), 0o600))
	assert.Equal(t, "file1", i.whoAmI(t, bucket))
}

func TestAProfileIsReloadedAsItChanges(t *testing.T) {
	i := newIdentities(t)
	path := file(t, "[default]\naws_access_key_id=file1\naws_secret_access_key=mistyped\n")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", path)
	bucket, err := i.open(t, s3.Credentials{})
	require.NoError(t, err)
	require.ErrorContains(t, bucket.Delete(t.Context(), "k"), "SignatureDoesNotMatch")

	rewrite := func(content string) { require.NoError(t, os.WriteFile(path, []byte(content), 0o600)) }
	rewrite("[default]\naws_access_key_id=file1\naws_secret_access_key=secret-of-file1\n")
	assert.Equal(t, "file1", i.whoAmI(t, bucket))
	rewrite("[default]\naws_access_key_id=file2\naws_secret_access_key=secret-of-file2\n")
	assert.Equal(t, "file2", i.whoAmI(t, bucket))

	for _, halfWritten := range []string{"", "[default]\n", "[default]\naws_access_key_id=file1\n"} {
		rewrite(halfWritten)
		assert.Equal(t, "file2", i.whoAmI(t, bucket), halfWritten)
	}
	assert.Zero(t, i.issued.Load(), "the instance's role took the profile's place")
}

// breakable puts a server in front of the mock of AWS's services.
// It returns a function that has it answer with another handler.
func (i *identities) breakable(t *testing.T) (replace func(http.HandlerFunc)) {
	var handler atomic.Value
	handler.Store(http.HandlerFunc(i.ServeHTTP))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.Load().(http.HandlerFunc)(w, r)
	}))
	t.Cleanup(front.Close)
	i.mock = front.URL
	i.setenv(t, "AWS_ENDPOINT_URL_STS=MOCK", "AWS_EC2_METADATA_SERVICE_ENDPOINT=MOCK")
	return func(h http.HandlerFunc) { handler.Store(h) }
}

func refuse(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }

func TestAFailedRenewalFailsNoRequestWhileTheKeysAreValid(t *testing.T) {
	for want, env := range map[string][]string{
		"web":       {roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=@good-jwt"},
		"container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI=MOCK/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN=pod-token"},
		"instance":  nil,
		"role": {
			profiles, "AWS_PROFILE=r", "AWS_CONFIG_FILE=@[profile r]\nrole_arn=arn:aws:iam::123456789012:role/k\nsource_profile=other\n",
		},
	} {
		t.Run(want, func(t *testing.T) {
			i := newIdentities(t)
			i.lifetime = 4 * time.Minute
			replace := i.breakable(t)
			i.setenv(t, env...)
			bucket, err := i.open(t, s3.Credentials{})
			require.NoError(t, err)
			i.whoAmI(t, bucket)

			replace(refuse)
			for range 3 {
				assert.Equal(t, want+" token-of-"+want, i.whoAmI(t, bucket))
			}
		})
	}
}

func TestOnlyAnInstancesKeysOutliveTheirStatedEnd(t *testing.T) {
	for _, source := range []s3.Source{s3.Instance, s3.WebIdentity} {
		i := newIdentities(t)
		i.lifetime = -time.Minute
		replace := i.breakable(t)
		i.setenv(t, roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=@good-jwt")
		bucket, err := i.open(t, s3.Credentials{Source: source})
		require.NoError(t, err)
		i.whoAmI(t, bucket)

		replace(refuse)
		if source == s3.Instance {
			i.whoAmI(t, bucket)
			i.Proxy.Add(faultproxy.Status(http.StatusBadRequest, "ExpiredToken"))
			require.ErrorContains(t, bucket.Delete(t.Context(), "k"), "ExpiredToken")
		}
		assert.ErrorContains(t, bucket.Delete(t.Context(), "k"), "get AWS credentials from "+string(source))
	}
}

func TestAHeadRenewsKeysThatTheStoreTakesForExpired(t *testing.T) {
	i := newIdentities(t)
	i.setenv(t, roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=@good-jwt")
	bucket, err := i.open(t, s3.Credentials{})
	require.NoError(t, err)
	require.NoError(t, bucket.Put(t.Context(), "k", store.BytesBody(nil)))
	firstKeys := func(faultproxy.Request) bool { return i.issued.Load() == 1 }
	i.Proxy.Add(faultproxy.When(firstKeys, faultproxy.Status(http.StatusBadRequest, "ExpiredToken")))
	assert.NoError(t, withRetries(t, func(ctx context.Context) error {
		_, err := bucket.Head(ctx, "k")
		return err
	}))
}
