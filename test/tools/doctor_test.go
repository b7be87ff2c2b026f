package tools_test

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestDoctorNamesWhatIsWrongAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	// examine runs the doctor, and checks that it has left nothing in the bucket.
	examine := func(status int) string {
		report := yarder(t, status, "doctor --store", store.StoreURL(store.Proxy.URL, "tiered"))
		assert.Empty(t, store.Objects(t), report)
		uploads, err := store.Uploads(t.Context())
		require.NoError(t, err)
		assert.Empty(t, uploads, report)
		return report
	}
	sound := examine(0)
	assert.NotRegexp(t, "failed|skipped", sound)
	assert.Regexp(t, `(?s)latency.*clock.*checksums +enforced: \w`, sound)

	for op, permission := range map[faultproxy.Op]string{
		faultproxy.Put:    "s3:PutObject",
		faultproxy.Part:   "s3:PutObject",
		faultproxy.Get:    "s3:GetObject",
		faultproxy.List:   "s3:ListBucket",
		faultproxy.Delete: "s3:DeleteObject",
		faultproxy.Abort:  "s3:AbortMultipartUpload",
	} {
		off := store.Proxy.Add(faultproxy.When(faultproxy.Is(op), faultproxy.Status(http.StatusForbidden, "AccessDenied")))
		assert.Regexp(t, `failed .*AccessDenied.*\n +to mend: .*`+regexp.QuoteMeta(permission), examine(1))
		off()
	}

	for prefix, status := range map[string]int{"other/": 0, "tiered/orders": 1} {
		_, err := store.Client.PutBucketLifecycleConfiguration(t.Context(), &s3.PutBucketLifecycleConfigurationInput{
			Bucket: &store.Name, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{{
				ID:         new("tidy"),
				Status:     types.ExpirationStatusEnabled,
				Filter:     &types.LifecycleRuleFilter{Prefix: &prefix},
				Expiration: &types.LifecycleExpiration{Days: new(int32(30))},
			}}},
		})
		require.NoError(t, err)
		report := examine(status)
		if status == 1 {
			assert.Regexp(t, `failed +lifecycle rules .*"tiered/orders" would expire live segments after 30 days`, report)
		}
	}

	root := t.TempDir()
	assert.Contains(t, yarder(t, 0, "doctor --store", root), "is safe to use")
	assert.Empty(t, files(t, root))
}
