package schema_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

func serveRegistry(w http.ResponseWriter, r *http.Request) {
	if user, password, _ := r.BasicAuth(); user != "alice" || password != "hunter2/@" {
		http.Error(w, `{"error_code":401,"message":"Who is it?"}`, http.StatusUnauthorized)
		return
	}
	switch r.URL.RequestURI() {
	case "/base/schemas/ids/1":
		fmt.Fprint(w, `{"schemaType":"JSON","schema":"{\"$ref\":\"n\"}","references":[{"name":"n","subject":"a/b","version":3}]}`)
	case "/base/subjects/a%2Fb/versions/3?deleted=true":
		fmt.Fprint(w, `{"id":2,"schemaType":"JSON","schema":"{\"title\":\"found\"}"}`)
	case "/base/subjects/s/versions/latest":
		fmt.Fprint(w, `{"id":5,"schema":"\"int\""}`)
	case "/base/schemas/ids/6":
		http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
	case "/base/schemas/ids/7":
		fmt.Fprint(w, strings.Repeat(" ", 9<<20))
	default:
		http.NotFound(w, r)
	}
}

func TestAnotherRegistryIsAskedWithThePasswordOfItsURL(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(serveRegistry))
	defer server.Close()
	connect := func(user string) *schema.Cache {
		remote, err := schema.NewRemote(strings.Replace(server.URL, "//", "//"+user+"@", 1) + "/base/")
		require.NoError(t, err)
		return schema.NewCache(remote)
	}
	assertPassing := func(cache *schema.Cache, id int, cause string) {
		t.Helper()
		_, err := cache.ByID(t.Context(), id)
		require.ErrorContains(t, err, cause)
		assert.NotErrorIs(t, err, schema.ErrNotFound)
		assert.NotErrorAs(t, err, new(*schema.InvalidError))
		assert.NotRegexp(t, "hunter2|alice", err.Error())
	}

	cache := connect("alice:hunter2%2F%40")
	s, err := cache.ByID(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, "found", s.JSON.Ref.Title)
	id, s, err := cache.Latest(t.Context(), "s")
	require.NoError(t, err)
	assert.Equal(t, 5, id)
	assert.Equal(t, schema.Avro, s.Kind)
	_, err = cache.ByID(t.Context(), 6)
	assert.ErrorIs(t, err, schema.ErrNotFound)

	assertPassing(cache, 7, "too large")
	assertPassing(cache, 8, "404 Not Found")
	assertPassing(connect("alice:hunter2"), 1, `401 Unauthorized: "Who is it?"`)
	server.Close()
	assertPassing(cache, 9, "ask the schema registry at "+server.URL)
}

func TestAWrongURLIsRefusedWithoutRepeatingIt(t *testing.T) {
	for _, address := range []string{
		"", "alice:hunter2@127.0.0.1:1", "ftp://alice:hunter2@127.0.0.1", "http://alice:hunter2%@127.0.0.1",
		"http://127.0.0.1:1/hunter2@127.0.0.1", "http://127.0.0.1:1?hunter2@127.0.0.1", "http://127.0.0.1:1#hunter2@127.0.0.1",
	} {
		_, err := schema.NewRemote(address)
		require.ErrorContains(t, err, "must look like", address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
