package schema_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

func TestCallersShareOneLoadThatOutlivesTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		id := r.add("s", schema.Avro, `"int"`)
		r.gate = make(chan struct{})
		cache := schema.NewCache(r)

		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := cache.ByID(impatient, id)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				_, err := cache.ByID(t.Context(), id)
				assert.NoError(t, err)
			})
		}
		synctest.Wait()
		close(r.gate)
		callers.Wait()
		assert.Equal(t, 1, r.requests)
	})
}

func TestAMissingSchemaIsRememberedBrieflyAndAFaultNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		cache := schema.NewCache(r)
		down := errors.New("down")
		r.fail(down)
		_, err := cache.ByID(t.Context(), 1)
		require.ErrorIs(t, err, down)

		r.fail(nil)
		_, err = cache.ByID(t.Context(), 1)
		require.ErrorIs(t, err, schema.ErrNotFound)
		r.add("s", schema.Avro, `"int"`)
		_, err = cache.ByID(t.Context(), 1)
		require.ErrorIs(t, err, schema.ErrNotFound)

		time.Sleep(time.Second)
		first, err := cache.ByID(t.Context(), 1)
		require.NoError(t, err)
		for _, fault := range []error{nil, down} {
			r.fail(fault)
			time.Sleep(time.Hour)
			later, err := cache.ByID(t.Context(), 1)
			require.NoError(t, err)
			assert.Same(t, first, later)
		}
	})
}

func TestTheLatestSchemaIsAFewSecondsOldAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		cache := schema.NewCache(r)
		latest := func() string {
			id, s, err := cache.Latest(t.Context(), "s")
			require.NoError(t, err)
			return fmt.Sprint(id, s.Text)
		}
		r.add("s", schema.Avro, `"int"`)
		assert.Equal(t, `1"int"`, latest())
		r.add("s", schema.Avro, `"long"`)
		assert.Equal(t, `1"int"`, latest())
		time.Sleep(3 * time.Second)
		assert.Equal(t, `2"long"`, latest())
	})
}

func TestTheLeastRecentlyUsedSchemaIsEvicted(t *testing.T) {
	r := newRegistry()
	cache := schema.NewCache(r)
	get := func(id int) {
		_, err := cache.ByID(t.Context(), id)
		require.NoError(t, err)
	}
	for range 7 {
		get(r.add("s", schema.Avro, `"int"`+strings.Repeat(" ", schema.MaxTextBytes-5)))
		get(1)
	}
	assert.Equal(t, 7, r.requests)
	get(2)
	assert.Equal(t, 8, r.requests)
}

func TestWhatAnOlderRegistryLetThroughCanStillBeRead(t *testing.T) {
	r := newRegistry()
	s, err := schema.NewCache(r).ByID(t.Context(), r.add("s", schema.Avro, record("R", `{"name":"a-b","type":"int","default":null}`)))
	require.NoError(t, err)
	assert.Equal(t, `{"a-b":1}`, decode(t, s, []byte{2}))
}
