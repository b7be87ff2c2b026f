package tier

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

func TestThePageListsStalledPartitionsFirstAndCountsThemAll(t *testing.T) {
	partitions := []stall.Status{
		{Topic: "clicks", Partition: 1, State: stall.Behind, Segments: 4, Seconds: 7200},
		{Topic: "orders", Partition: 3, State: stall.Stalled, Segments: 2, Seconds: 1000, LastError: "403 <b>AccessDenied</b>"},
	}
	for i := range 150 {
		partitions = append(partitions, stall.Status{Topic: "quiet", Partition: int32(i), State: stall.OK})
	}
	var content pageContent
	content.addPartitions(partitions)

	response := httptest.NewRecorder()
	pageTemplate.Write(response, http.StatusOK, monitor.Page{Content: content})
	page := response.Body.String()
	assert.Regexp(t, `(?s)led</dt><dd>152<.*Stalled</dt><dd class="bad">1<.*Behind</dt><dd class="warn">1<.*waiting</dt><dd>6<`, page)
	assert.Regexp(t, `(?s)orders-3.*stalled.*16 min 40 s.*403 &lt;b&gt;AccessDenied.*clicks-1.*behind.*2 h.*quiet-0`, page)
	assert.Contains(t, page, "These are the first 100.")
	assert.NotContains(t, page, "quiet-98")
}
