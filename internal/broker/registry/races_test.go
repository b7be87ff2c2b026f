package registry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/test/seeded"
)

// An overtaken catalog lets another broker act between the check of a version and its write, once.
type overtaken struct {
	*catalog.Catalog
	meanwhile func()
}

func (o *overtaken) AddVersion(ctx context.Context, seen catalog.Subject, n catalog.NewVersion) (catalog.SubjectVersion, error) {
	o.meanwhile()
	o.meanwhile = func() {}
	return o.Catalog.AddVersion(ctx, seen, n)
}

func (a api) overtakenBy(meanwhile func()) api {
	return newAPI(a, a.catalog, registry.Options{Catalog: &overtaken{Catalog: a.catalog, meanwhile: meanwhile}})
}

func TestARegistrationIsDecidedAgainIfAnotherBrokerWasFirst(t *testing.T) {
	onBoth(t, func(a api) {
		a.overtakenBy(func() { a.register("a", order("x:int")) }).refuses("POST /subjects/a/versions", order("x:string"), 409)

		var first version
		same := a.overtakenBy(func() { first = a.register("a", order("x:long")) }).register("a", order("x:long"))
		assert.Equal(a, first, same)
		elsewhere := a.overtakenBy(func() { first = a.register("b", order("y:int")) }).register("c", order("y:int"))
		assert.Equal(a, first.ID, elsewhere.ID)

		a.ok("PUT /config", `{"compatibility":"NONE"}`)
		a.overtakenBy(func() { a.ok("DELETE /config", "") }).refuses("POST /subjects/a/versions", order("z:int"), 409)
		a.overtakenBy(func() { a.ok("PUT /mode/d", `{"mode":"READONLY"}`) }).refuses("POST /subjects/d/versions", order(), 42205)

		referrer := request(record("Box", "order:Order"), refersTo("Order", "b", 1))
		a.overtakenBy(func() { a.ok("DELETE /subjects/b", "") }).refuses("POST /subjects/e/versions", referrer, 42201)
	})
}

func TestWhateverIsRegisteredAndDeletedAnIDKeepsItsMeaningAndEverySchemaResolves(t *testing.T) {
	seeded.Cases(t, 25)
	a := onSQLite(t)
	a.ok("PUT /config", `{"compatibility":"NONE"}`)
	meanings := map[int]string{}
	runs := 0

	rapid.Check(t, func(r *rapid.T) {
		a := a
		a.TestingT = r
		runs++
		subject := rapid.Map(rapid.IntRange(0, 2), func(n int) string { return fmt.Sprint(runs, "-", n) })
		var ids []int
		register := func(body string) {
			response := a.send("POST /subjects/"+subject.Draw(r, "subject")+"/versions", body)
			require.Contains(r, []int{http.StatusOK, http.StatusUnprocessableEntity}, response.Code, "%s", response.Body)
			var v version
			require.NoError(r, json.Unmarshal(response.Body.Bytes(), &v))
			if v.ID == 0 {
				return
			}
			if meaning, known := meanings[v.ID]; known {
				require.Equal(r, meaning, v.GUID)
			}
			meanings[v.ID] = v.GUID
			if !slices.Contains(ids, v.ID) {
				ids = append(ids, v.ID)
			}
		}

		r.Repeat(map[string]func(*rapid.T){
			"register": func(r *rapid.T) { register(order(rapid.SampledFrom([]string{"a:int", "b:int"}).Draw(r, "field"))) },
			"refer": func(r *rapid.T) {
				register(request(record("Box", "order:Order"), refersTo("Order", subject.Draw(r, "to"), rapid.IntRange(1, 2).Draw(r, "version"))))
			},
			"delete": func(r *rapid.T) {
				path := "DELETE /subjects/" + subject.Draw(r, "subject") + rapid.SampledFrom([]string{"", "/versions/1", "/versions/2"}).Draw(r, "of")
				require.Less(r, a.send(path, "").Code, http.StatusInternalServerError)
				require.Less(r, a.send(fmt.Sprint(path, "?permanent=", rapid.Bool().Draw(r, "permanent")), "").Code, http.StatusInternalServerError)
			},
			"": func(r *rapid.T) {
				stored := map[string]int{}
				for _, id := range ids {
					versions, err := a.catalog.VersionsOfSchema(t.Context(), id)
					require.NoError(r, err)
					_, err = schema.NewCache(registry.NewSource(a.catalog)).ByID(t.Context(), id)
					if len(versions) == 0 {
						require.ErrorIs(r, err, schema.ErrNotFound)
						continue
					}
					require.NoError(r, err)
					require.NotContains(r, stored, meanings[id], "one schema has two ids")
					stored[meanings[id]] = id
				}
			},
		})
	})
}
