package stores_test

import (
	"net/http"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestDoctorNoticesVersioning(t *testing.T) {
	for name, server := range map[string]rig.Server{"SeaweedFS": rig.Seaweed, "Ceph": rig.Ceph} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rig.NewStore(t, server)
			doctor := func() string { return yarder(t, "doctor", "--store", s.StoreURL(s.Proxy.URL, "tiered")) }
			assert.Regexp(t, `ok +versioning +off`, doctor())

			_, err := s.Client.PutBucketVersioning(t.Context(), &sdk.PutBucketVersioningInput{
				Bucket:                  &s.Name,
				VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
			})
			require.NoError(t, err)
			const warning = `warning +versioning +on, so deletes free nothing.*\n +to mend: .*noncurrent versions`
			assert.Regexp(t, warning, doctor())

			off := s.Proxy.Add(func(c *faultproxy.Call) {
				if c.HTTP.URL.Query().Has("versioning") {
					c.Fail(http.StatusForbidden, "AccessDenied", "")
					return
				}
				c.Next()
			})
			assert.Regexp(t, warning, doctor(), "under the least policy")
			off()

			reportByRulePrefix := map[string]string{
				"tiered/orders": warning,
				"tiered/":       `ok +versioning +on, .*"purge" .* after 3 days`,
			}
			for prefix, want := range reportByRulePrefix {
				rule := types.LifecycleRule{
					ID:                          new("purge"),
					Status:                      types.ExpirationStatusEnabled,
					Filter:                      &types.LifecycleRuleFilter{Prefix: &prefix},
					NoncurrentVersionExpiration: &types.NoncurrentVersionExpiration{NoncurrentDays: new(int32(3))},
				}
				_, err = s.Client.PutBucketLifecycleConfiguration(t.Context(), &sdk.PutBucketLifecycleConfigurationInput{
					Bucket:                 &s.Name,
					LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{rule}},
				})
				require.NoError(t, err)
				assert.Regexp(t, want, doctor())
			}
		})
	}
}
