package stores_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func secretOf(id string) string { return "secret-of-" + id }

// identities is a store that checks signatures, and a mock of STS, of a container's
// agent and of the instance metadata service. The instance role always works, so
// that a fall-back to it would be seen.
type identities struct {
	*rig.Store
	mock     string
	lifetime time.Duration
	issued   atomic.Int32
}

func newIdentities(t *testing.T) *identities {
	i := &identities{Store: rig.NewStore(t, rig.Fake), lifetime: time.Hour}
	keys := map[string]string{}
	for _, id := range strings.Fields("static file1 file2 env default other web role container instance") {
		keys[id] = secretOf(id)
	}
	i.Proxy.Add(faultproxy.CheckSignature(keys))
	mock := httptest.NewServer(i)
	t.Cleanup(mock.Close)
	i.mock = mock.URL
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	t.Setenv("AWS_ENDPOINT_URL_STS", mock.URL)
	return i
}

func (i *identities) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const roles = "/latest/meta-data/iam/security-credentials/"
	issue := func(format, id string) {
		i.issued.Add(1)
		expires := time.Now().Add(i.lifetime).UTC().Format(time.RFC3339)
		_, _ = fmt.Fprintf(w, format, id, secretOf(id), "token-of-"+id, expires)
	}
	const asJSON = `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q, "Token": %q, "Expiration": %q}`
	action := r.FormValue("Action")
	asXML := "<" + action + "Response><" + action + "Result><Credentials>" +
		"<AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>" +
		"<SessionToken>%s</SessionToken><Expiration>%s</Expiration>" +
		"</Credentials></" + action + "Result></" + action + "Response>"

	switch {
	case r.URL.Path == "/latest/api/token":
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		_, _ = fmt.Fprint(w, "session")
	case r.URL.Path == roles:
		_, _ = fmt.Fprint(w, "broker")
	case r.URL.Path == roles+"broker":
		issue(asJSON, "instance")
	case r.URL.Path == "/container" && r.Header.Get("Authorization") == "pod-token":
		issue(asJSON, "container")
	case action == "AssumeRoleWithWebIdentity" && r.FormValue("WebIdentityToken") == "good-jwt":
		issue(asXML, "web")
	case action == "AssumeRole" && strings.Contains(r.Header.Get("Authorization"), "Credential=other/"):
		issue(asXML, "role")
	default:
		http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>", http.StatusForbidden)
	}
}

func (i *identities) open(t *testing.T, credentials s3.Credentials) (store.Bucket, error) {
	c := config(i.Store)
	c.Credentials = credentials
	bucket, err := s3.Open(t.Context(), c)
	if err == nil {
		t.Cleanup(bucket.Close)
	}
	return bucket, err
}

// whoAmI makes a request, and returns its key's id and its session token.
func (i *identities) whoAmI(t *testing.T, bucket store.Bucket) string {
	t.Helper()
	require.NoError(t, bucket.Delete(t.Context(), "k"))
	seen := i.Proxy.Seen()
	last := seen[len(seen)-1]
	return strings.TrimSpace(last.AccessKey() + " " + last.Header.Get("X-Amz-Security-Token"))
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// setenv takes NAME=value, NAME=@content for a file with that content, and MOCK for the mock's URL.
func (i *identities) setenv(t *testing.T, entries ...string) {
	for _, entry := range entries {
		name, value, _ := strings.Cut(strings.ReplaceAll(entry, "MOCK", i.mock), "=")
		if content, ok := strings.CutPrefix(value, "@"); ok {
			value = file(t, content)
		}
		t.Setenv(name, value)
	}
}

const (
	profiles = "AWS_SHARED_CREDENTIALS_FILE=@[default]\naws_access_key_id=default\naws_secret_access_key=secret-of-default\n" +
		"[other]\naws_access_key_id=other\naws_secret_access_key=secret-of-other\n[empty]\nregion=us-east-1\n"
	roleARN = "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/kafka"
)

func TestEachSourceOfCredentialsSignsRequests(t *testing.T) {
	envKeys := []string{"AWS_ACCESS_KEY_ID=env", "AWS_SECRET_ACCESS_KEY=secret-of-env"}
	cases := map[string]struct {
		credentials s3.Credentials
		env         []string
		want        string
	}{
		"static keys": {
			credentials: s3.Credentials{Source: s3.Static, AccessKey: "static", SecretKey: secretOf("static")},
			env:         envKeys,
			want:        "static",
		},
		"a session token": {
			credentials: s3.Credentials{Source: s3.Static, AccessKey: "static", SecretKey: secretOf("static"), SessionToken: "t"},
			want:        "static t",
		},
		"the environment":     {env: append(envKeys, profiles), want: "env"},
		"the default profile": {env: []string{profiles}, want: "default"},
		"a named profile":     {env: []string{profiles, "AWS_PROFILE=other"}, want: "other"},
		"a chosen profile": {
			credentials: s3.Credentials{Source: s3.Profile},
			env:         append(envKeys, profiles),
			want:        "default",
		},
		"a profile's role": {
			env: []string{
				profiles,
				"AWS_PROFILE=r",
				"AWS_CONFIG_FILE=@[profile r]\nrole_arn=arn:aws:iam::123456789012:role/kafka\nsource_profile=other\n",
			},
			want: "role token-of-role",
		},
		"web identity": {
			env:  []string{profiles, roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=@good-jwt"},
			want: "web token-of-web",
		},
		"a container": {
			env: []string{
				"AWS_CONTAINER_CREDENTIALS_FULL_URI=MOCK/container",
				"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=@pod-token\n",
			},
			want: "container token-of-container",
		},
		"the instance": {want: "instance token-of-instance"},
		"a chosen instance": {
			credentials: s3.Credentials{Source: s3.Instance},
			env:         envKeys,
			want:        "instance token-of-instance",
		},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			i := newIdentities(t)
			i.setenv(t, c.env...)
			bucket, err := i.open(t, c.credentials)
			require.NoError(t, err)
			assert.Equal(t, c.want, i.whoAmI(t, bucket))
		})
	}
}

func TestABrokenSourceNeverFallsBackToAnotherIdentity(t *testing.T) {
	cases := map[string]struct {
		credentials s3.Credentials
		env         []string
		want        string
	}{
		"a missing key file": {
			credentials: s3.Credentials{Source: s3.File, Path: "/no/such/file"},
			env:         []string{profiles},
			want:        "/no/such/file",
		},
		"half a key in the env":  {env: []string{profiles, "AWS_ACCESS_KEY_ID=env"}, want: "AWS_SECRET_ACCESS_KEY"},
		"a missing profile":      {env: []string{profiles, "AWS_PROFILE=absent"}, want: "absent"},
		"a profile without keys": {env: []string{profiles, "AWS_PROFILE=empty"}, want: "holds no credentials"},
		"a refused web identity": {
			env:  []string{profiles, roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=@bad-jwt"},
			want: "web identity",
		},
		"a missing web identity": {
			env:  []string{profiles, roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=/no/such/file"},
			want: "/no/such/file",
		},
		"a web identity with no role": {
			env:  []string{profiles, "AWS_WEB_IDENTITY_TOKEN_FILE=@good-jwt"},
			want: "AWS_ROLE_ARN",
		},
		"a container agent's refusal": {
			env:  []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=MOCK/container"},
			want: "container",
		},
		"a chosen source that is none": {
			credentials: s3.Credentials{Source: s3.Environment},
			env:         []string{profiles},
			want:        "AWS_ACCESS_KEY_ID",
		},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			i := newIdentities(t)
			i.setenv(t, c.env...)
			bucket, err := i.open(t, c.credentials)
			if err == nil {
				err = bucket.Delete(t.Context(), "k")
			}
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "-jwt")
			assert.Empty(t, i.Proxy.Seen())
			assert.Zero(t, i.issued.Load())
		})
	}
}

func TestTemporaryKeysAreKeptUntilTheyNearTheirEnd(t *testing.T) {
	for lifetime, want := range map[time.Duration]int32{time.Hour: 1, time.Minute: 2} {
		i := newIdentities(t)
		i.lifetime = lifetime
		i.setenv(t, roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE=@good-jwt")
		bucket, err := i.open(t, s3.Credentials{})
		require.NoError(t, err)
		i.whoAmI(t, bucket)
		i.whoAmI(t, bucket)
		assert.Equal(t, want, i.issued.Load(), lifetime)
	}
}

func TestTheKeyFileIsReloadedAsItChanges(t *testing.T) {
	i := newIdentities(t)
	path := file(t, "aws.access.key.id=file1\naws.secret.access.key=secret-of-file1\n")
	var warnings []error
	warn := func(err error) { warnings = append(warnings, err) }
	bucket, err := i.open(t, s3.Credentials{Source: s3.File, Path: path, Warn: warn})
	require.NoError(t, err)
	assert.Equal(t, "file1", i.whoAmI(t, bucket))

	replacement := file(t, "aws.access.key.id: file2\r\naws.secret.access.key = secret-of-file2 \r\naws.session.token=t\r\n")
	require.NoError(t, os.Rename(replacement, path))
	assert.Equal(t, "file2 t", i.whoAmI(t, bucket))

	require.NoError(t, os.WriteFile(path, []byte("aws.secret.access.key=secret-of-file1\n"), 0o600))
	assert.Equal(t, "file2 t", i.whoAmI(t, bucket))
	assert.Equal(t, "file2 t", i.whoAmI(t, bucket))
	require.Len(t, warnings, 1)
	assert.ErrorContains(t, warnings[0], path)
	assert.NotContains(t, warnings[0].Error(), "secret-of")
}
