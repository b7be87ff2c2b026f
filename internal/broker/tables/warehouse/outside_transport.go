package warehouse

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// An outsideTransport carries the requests to another's catalog, and refuses what its client would get wrong.
type outsideTransport struct{ *http.Transport }

func newOutsideTransport() *outsideTransport {
	return &outsideTransport{&http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: 90 * time.Second}}
}

func (t *outsideTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// The files of a snapshot that the broker is not shown would look like orphans.
	if request.URL.Query().Get("snapshots") == "refs" {
		return nil, errors.New("the catalog overrides snapshot-loading-mode, and the broker needs to see all snapshots")
	}
	response, err := t.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// The client would send its token to wherever a redirect leads.
	if response.StatusCode >= http.StatusMultipleChoices && response.StatusCode < http.StatusBadRequest {
		_ = response.Body.Close()
		return nil, fmt.Errorf("the catalog answers with a redirect (%d), which is not followed; give its own URL", response.StatusCode)
	}
	response.Body = http.MaxBytesReader(nil, response.Body, MaxReadBytes)
	return response, nil
}
