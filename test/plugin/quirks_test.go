package plugin_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

// overHTTPAndTLS runs test twice, side by side. Its authority is nil for HTTP.
func overHTTPAndTLS(t *testing.T, test func(t *testing.T, driver *jvm.Driver, authority *faultproxy.Authority)) {
	t.Parallel()
	t.Run("HTTP", func(t *testing.T) {
		t.Parallel()
		test(t, jvm.Start(t, jvm.Options{}), nil)
	})
	t.Run("TLS", func(t *testing.T) {
		t.Parallel()
		authority := faultproxy.NewAuthority()
		test(t, jvm.Start(t, jvm.Trusting(t, authority.PEM())), authority)
	})
}

func once(at faultproxy.Match, fault faultproxy.Fault) faultproxy.Fault {
	return faultproxy.When(faultproxy.First(1, at), fault)
}

func TestEveryQuirkPassesOnDefaultSettings(t *testing.T) {
	overHTTPAndTLS(t, func(t *testing.T, driver *jvm.Driver, authority *faultproxy.Authority) {
		s := jvm.NewSegment(t, 8*mib+1000)
		quirks := faultproxy.Quirks()
		quirks["as strict as Tencent COS"] = faultproxy.TencentCOS()
		for name, quirk := range quirks {
			t.Run(name, func(t *testing.T) {
				store := rig.NewTLSStore(t, rig.Seaweed, authority)
				virtualHost := name == "path-style is refused" || name == "as strict as Tencent COS"
				require.NoError(t, driver.Configure(store.Settings(t, map[string]string{
					"storage.s3.path.style.access.enabled": strconv.FormatBool(!virtualHost),
				})))

				// Most quirks show only when something else goes wrong. The first copy
				// loses replies, the second its upload; the first also settles the checksum.
				for _, trouble := range [][]faultproxy.Fault{
					{
						once(faultproxy.Is(faultproxy.Create), faultproxy.LoseReply),
						once(faultproxy.Is(faultproxy.Complete), faultproxy.LoseReply),
					},
					{vanish(1, faultproxy.PartNumber(2)), vanish(1, faultproxy.Is(faultproxy.Complete))},
				} {
					off := store.Proxy.Add(append(trouble, quirk)...)
					copied := requireTiers(t, driver, s)
					store.AwaitNoUploads(t)
					require.NoError(t, driver.Do(jvm.Order{Op: "delete", Segment: copied}).Err())
					assert.Empty(t, store.Objects(t))
					off()
				}
				require.NoError(t, driver.Do(jvm.Order{Op: "close"}).Err())
			})
		}
	})
}

func TestOneCallSurvivesABrokenNetwork(t *testing.T) {
	overHTTPAndTLS(t, func(t *testing.T, driver *jvm.Driver, authority *faultproxy.Authority) {
		store, s := rig.NewTLSStore(t, rig.Seaweed, authority), jvm.NewSegment(t, threeParts)
		require.NoError(t, driver.Configure(store.Settings(t)))
		get := func(ending string) faultproxy.Match {
			return faultproxy.All(faultproxy.Is(faultproxy.Get), faultproxy.KeyHas(ending))
		}
		for name, fault := range map[string]faultproxy.Fault{
			"a reset in mid-part":      once(faultproxy.PartNumber(2), faultproxy.ResetMidBody),
			"a part damaged in flight": once(faultproxy.PartNumber(2), faultproxy.FlipRequestByte),
			"a lost reply to a part":   once(faultproxy.PartNumber(2), faultproxy.LoseReply),
			"a lost reply to a put":    once(faultproxy.Is(faultproxy.Put), faultproxy.LoseReply),
			"a log cut short":          once(get(".log"), faultproxy.CutShort),
			"an index cut short":       once(get(".indexes"), faultproxy.CutShort),
			"a manifest cut short":     once(get(".rsm-manifest"), faultproxy.CutShort),
			"a download that stalls":   once(get(".log"), faultproxy.StallMidReply),
		} {
			t.Run(name, func(t *testing.T) {
				defer store.Proxy.Add(fault)()
				copied := requireTiers(t, driver, s)
				rig.AwaitLines(t, driver.Process, 1, "WARN re", "cause=", copied.ID)
			})
		}
		t.Run("a lost reply to Complete", func(t *testing.T) {
			defer store.Proxy.Add(once(faultproxy.Is(faultproxy.Complete), faultproxy.LoseReply))()
			copied := requireTiers(t, driver, s)
			assert.Len(t, store.Proxy.Seen(faultproxy.Is(faultproxy.Create), faultproxy.KeyHas(copied.ID)), 1, "the log was sent twice")
		})
		t.Run("thirty seconds of 503", func(t *testing.T) {
			off := store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Part), faultproxy.Status(503, "SlowDown")))
			time.AfterFunc(30*time.Second, off)
			copied := requireTiers(t, driver, s)
			assert.Less(t, len(store.Proxy.Seen(faultproxy.KeyHas(copied.ID))), 150, "it does not back off")
		})
		store.AwaitNoUploads(t)
	})
}

func TestACertificateFromAnUnknownAuthorityIsRefused(t *testing.T) {
	t.Parallel()
	store := rig.NewTLSStore(t, rig.Fake, faultproxy.NewAuthority())
	trustingAnother := jvm.Trusting(t, faultproxy.NewAuthority().PEM())
	driver := start(t, trustingAnother, store.Settings(t, map[string]string{"yarder.copy.timeout.ms": "3000"}))
	s := jvm.NewSegment(t, 100)
	assert.ErrorContains(t, driver.Copy(s), "certificate signed by unknown authority")
	assert.Empty(t, store.Proxy.Seen())

	require.NoError(t, driver.Configure(store.Settings(t, map[string]string{"storage.aws.certificate.check.enabled": "false"})))
	requireTiers(t, driver, s)
}
