package clouds_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
)

// doctor returns the command's output, and its failure. options are added to the store's URL.
func (c cloud) doctor(options string) (string, error) {
	command := servers.YarderCommand("doctor", "--store", c.url+options)
	command.Env = append(command.Env, c.env...)
	output, err := command.CombinedOutput()
	return string(output), err
}

func (c cloud) requireReport(t *testing.T, patterns ...string) {
	t.Helper()
	report, err := c.doctor("")
	require.NoError(t, err, report)
	for _, pattern := range patterns {
		assert.Regexp(t, pattern, report)
	}
}

// answer stands in for the store in the requests that match.
func answer(matches func(*http.Request) bool, status int, body string) faultproxy.Fault {
	return func(c *faultproxy.Call) {
		if !matches(c.HTTP) {
			c.Next()
			return
		}
		c.Send(faultproxy.Reply{Status: status, Body: []byte(body)})
	}
}

// The emulators have no soft delete, and Azurite has no versions, so the proxy gives the answers that the APIs document.

func TestDoctorNoticesVersioningAndSoftDeleteOnGCS(t *testing.T) {
	t.Parallel()
	c := newGCS(t, nil)
	c.requireReport(t, `ok +versioning +off`, `ok +soft delete +off`)

	getsBucket := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/b/logs") }
	const keeping = `"versioning": {"enabled": true}, "softDeletePolicy": {"retentionDurationSeconds": "604800"}`
	off := c.proxy.Add(answer(getsBucket, http.StatusOK, "{"+keeping+"}"))
	c.requireReport(t, `warning +versioning +on, so deletes free nothing`, `warning +soft delete +on, so deletes free nothing for 7 days`)
	off()

	const rule = `"lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": {"daysSinceNoncurrentTime": 2}}]}`
	off = c.proxy.Add(answer(getsBucket, http.StatusOK, "{"+keeping+","+rule+"}"))
	c.requireReport(t, `ok +versioning +on, .* after 2 days`, `none applies to segments`)
	off()

	c.proxy.Add(answer(getsBucket, http.StatusForbidden, "{}"))
	c.requireReport(t, `warning +soft delete +unknown: .*storage.buckets.get`)
}

func TestDoctorNoticesVersioningAndSoftDeleteOnAzure(t *testing.T) {
	t.Parallel()
	c := newAzure(t, nil)
	c.requireReport(t, `ok +versioning +off`, `ok +soft delete +off`)

	c.proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Head), func(call *faultproxy.Call) {
		reply := call.Fetch()
		reply.Header.Set("X-Ms-Version-Id", "2026-01-01T00:00:00.0000000Z")
		call.Send(reply)
	}))
	getsAccount := func(r *http.Request) bool { return r.URL.Query().Get("restype") == "service" }
	const retention = "<DeleteRetentionPolicy><Enabled>true</Enabled><Days>14</Days></DeleteRetentionPolicy>"
	off := c.proxy.Add(answer(getsAccount, http.StatusOK, "<StorageServiceProperties>"+retention+"</StorageServiceProperties>"))
	c.requireReport(t, `warning +versioning +on, so deletes free nothing`, `warning +soft delete +on, so deletes free nothing for 14 days`)
	off()

	// An identity with rights to the container alone.
	c.proxy.Add(answer(getsAccount, http.StatusForbidden, ""))
	c.requireReport(t, `ok +soft delete +off`)
	listsDeleted := func(r *http.Request) bool { return r.URL.Query().Get("include") == "deleted" }
	c.proxy.Add(answer(listsDeleted, http.StatusOK, "<EnumerationResults><Blobs><Blob><Name>k</Name><Deleted>true</Deleted>"+
		"<Properties><RemainingRetentionDays>6</RemainingRetentionDays></Properties></Blob></Blobs></EnumerationResults>"))
	c.requireReport(t, `warning +soft delete +on, so deletes free nothing for 6 days`)
}

func TestAzuresAPIVersionCanBeChosen(t *testing.T) {
	t.Parallel()
	c := newAzure(t, nil)
	report, err := c.doctor("&api-version=2019-07-07")
	require.NoError(t, err, report)
	for _, r := range c.proxy.Seen() {
		require.Equal(t, []string{"2019-07-07"}, r.Header.Values("X-Ms-Version"))
	}

	bucket, err := open(t, nil, c.settings, map[string]string{"yarder.azure.api.version": "2020-10-02"})
	require.NoError(t, err)
	require.NoError(t, bucket.Delete(t.Context(), "k"))
	assert.Equal(t, "2020-10-02", c.proxy.Seen()[len(c.proxy.Seen())-1].Header.Get("X-Ms-Version"))
	_, err = open(t, nil, c.settings, map[string]string{"yarder.azure.api.version": "latest"})
	require.ErrorContains(t, err, "must be a date")

	report, err = c.doctor("&api-version=2099-01-01")
	require.Error(t, err)
	assert.Regexp(t, `InvalidHeaderValue.*\n +to mend: .*api-version`, report)

	report, err = c.doctor("&api-version=latest")
	require.Error(t, err)
	assert.Contains(t, report, "api-version must be a date")
}

func TestGooglesRateLimitsAreNotTakenForDenials(t *testing.T) {
	t.Parallel()
	c := newGCS(t, nil)
	every := func(*http.Request) bool { return true }
	c.proxy.Add(answer(every, http.StatusForbidden, `{"error": {"code": 403, "errors": [{"reason": "rateLimitExceeded"}]}}`))
	err := c.open(t).Delete(t.Context(), "k")
	assert.Equal(t, store.Throttled, store.ClassOf(err), "%v", err)
}
