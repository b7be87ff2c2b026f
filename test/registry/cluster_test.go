package registry_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/rig"
)

func TestRegistrationsOnSeveralBrokersAtOnceShareIDsAndSkipNoCheck(t *testing.T) {
	flags := []string{"--catalog", rig.NewDatabase(t), "--store", t.TempDir()}
	t.Parallel()
	var clients []*sr.Client
	for range 3 {
		clients = append(clients, serve(t, flags...).registry(t))
	}

	// race registers n schemas at once, spread over the brokers, and returns the ids of those that were taken.
	race := func(n int, each func(i int) (subject string, s sr.Schema)) (ids []int) {
		var mu sync.Mutex
		var running sync.WaitGroup
		for i := range n {
			running.Go(func() {
				subject, s := each(i)
				id, err := clients[i%len(clients)].RegisterSchema(t.Context(), subject, s, -1, -1)
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					assert.ErrorContains(t, err, "incompatible")
					return
				}
				ids = append(ids, id)
			})
		}
		running.Wait()
		return ids
	}
	requireVersions := func(subject string, count int) {
		versions, err := clients[0].SubjectVersions(t.Context(), subject)
		require.NoError(t, err)
		require.Len(t, versions, count)
		require.Equal(t, count, versions[count-1])
	}

	for round := range 5 {
		field := fmt.Sprint("f", round)
		ids := race(12, func(i int) (string, sr.Schema) { return fmt.Sprint("same-", round, "-", i%4), recordWith(field, "int") })
		require.Len(t, ids, 12)
		for i, id := range ids {
			require.Equal(t, ids[0], id)
			requireVersions(fmt.Sprint("same-", round, "-", i%4), 1)
		}

		// Each of these may follow the first version, and none may follow another.
		subject := fmt.Sprint("rivals-", round)
		create(t, clients[0], subject, recordWith("first", "int"))
		kinds := []string{"int", "string", "boolean"}
		require.Len(t, race(3, func(i int) (string, sr.Schema) { return subject, recordWith(field, kinds[i]) }), 1)
		requireVersions(subject, 2)
	}

	ids := race(24, func(i int) (string, sr.Schema) { return "compatible", recordWith(fmt.Sprint("g", i), "int") })
	requireVersions("compatible", 24)
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(ids))), 24)
}
