package plugin_test

import (
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

// vanish has the store forget n uploads in a row, each at the request that matches.
func vanish(n int, at faultproxy.Match) faultproxy.Fault {
	return faultproxy.When(faultproxy.First(n, faultproxy.OncePerUpload(at)), faultproxy.Vanish)
}

func TestOneCallSurvivesAVanishedUpload(t *testing.T) {
	t.Parallel()
	driver, s := jvm.Start(t, jvm.Options{}), jvm.NewSegment(t, 11*mib)
	for name, server := range map[string]rig.Server{"SeaweedFS": rig.Seaweed, "Ceph": rig.Ceph, "gofakes3": rig.Fake} {
		for _, form := range []string{"plain", "encrypted"} {
			store := rig.NewStore(t, server)
			// A part in flight revives an upload in SeaweedFS, so restarts can be counted only when parts go one by one.
			times := 3
			concurrency := "1"
			if form == "encrypted" {
				times = 1
				concurrency = "8"
			}
			require.NoError(t, driver.Configure(store.Settings(t, rig.Forms(t)[form], map[string]string{
				"storage.s3.multipart.upload.part.size": "5242880",
				"yarder.upload.concurrency":             concurrency,
			})))
			for moment, at := range map[string]faultproxy.Match{
				"the first part": faultproxy.PartNumber(1),
				"a middle part":  faultproxy.PartNumber(2),
				"the last part":  faultproxy.PartNumber(3),
				"Complete":       faultproxy.Is(faultproxy.Complete),
			} {
				t.Run(fmt.Sprintf("%s, %s, %d times before %s", name, form, times, moment), func(t *testing.T) {
					defer store.Proxy.Add(vanish(times, at))()
					copied := requireTiers(t, driver, s)
					if concurrency == "1" {
						assert.Len(t, rig.Lines(driver.Process, "WARN restarting the upload", copied.ID), times)
					}
					store.AwaitNoUploads(t)
				})
			}
		}
	}
}

func TestOneCallSurvivesCephsLifecycleRule(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Ceph)
	_, err := store.Client.PutBucketLifecycleConfiguration(t.Context(), &s3.PutBucketLifecycleConfigurationInput{
		Bucket: &store.Name, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{{
			ID:                             new("abort"),
			Status:                         types.ExpirationStatusEnabled,
			Filter:                         &types.LifecycleRuleFilter{Prefix: new("")},
			AbortIncompleteMultipartUpload: &types.AbortIncompleteMultipartUpload{DaysAfterInitiation: new(int32(1))},
		}}},
	})
	require.NoError(t, err)
	gate := faultproxy.NewGate()
	store.Proxy.Add(faultproxy.When(faultproxy.PartNumber(2), gate.Hold))
	driver, s := start(t, jvm.Options{}, store.Settings(t)), jvm.NewSegment(t, threeParts)

	done := driver.Go(copyOf(s))
	rig.Await(t, gate.Reached)
	store.AwaitNoUploads(t)
	require.Empty(t, store.Proxy.Seen(faultproxy.Is(faultproxy.Abort)), "it was not Ceph that aborted the upload")
	gate.Open()
	require.NoError(t, rig.Await(t, done).Err())
	assert.NotEmpty(t, rig.Lines(driver.Process, "WARN restarting the upload", "NoSuchUpload"))
	driver.Verify(t, s)
	store.AwaitNoUploads(t)
}

func TestAProbeFindsTheUploadGoneAfterALongPause(t *testing.T) {
	t.Parallel()
	driver, s := jvm.Start(t, jvm.Options{}), jvm.NewSegment(t, threeParts)
	for name, server := range map[string]rig.Server{"SeaweedFS": rig.Seaweed, "Ceph": rig.Ceph} {
		t.Run(name, func(t *testing.T) {
			store := rig.NewStore(t, server)
			require.NoError(t, driver.Configure(store.Settings(t, map[string]string{
				"yarder.request.idle.timeout.ms": "4000",
				"yarder.upload.concurrency":      "1",
			})))
			store.Proxy.Add(faultproxy.When(faultproxy.First(1, faultproxy.PartNumber(2)), func(c *faultproxy.Call) {
				c.AbortUpload()
				faultproxy.NeverAnswer(c)
			}))

			copied := requireTiers(t, driver, s)
			assert.NotEmpty(t, rig.Lines(driver.Process, "restarting the upload", "probe after a pause", copied.ID))
			parts := store.Proxy.Seen(faultproxy.PartNumber(2))
			assert.NotEqual(t, parts[0].UploadID, parts[1].UploadID, "a part was sent again to the vanished upload")
		})
	}
}
