package carry_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/carry"
	"github.com/yarder-project/yarder/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func newCatalog(t *testing.T) *catalog.Catalog {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog.sqlite"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// onBoth runs a test with an empty catalog in SQLite, and with one in PostgreSQL.
func onBoth(t *testing.T, test func(*testing.T, *catalog.Catalog)) {
	t.Run("SQLite", func(t *testing.T) { test(t, newCatalog(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		database, err := catalog.ParseDatabase(rig.NewDatabase(t))
		require.NoError(t, err)
		c, err := catalog.OpenPostgres(t.Context(), database)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		test(t, c)
	})
}

func aclSource(t *testing.T, hasAuthorizer bool) *kgo.Client {
	config := brokertest.Config(t, t.TempDir())
	config.Security.AnonymousACLs = hasAuthorizer
	config.Security.SuperUsers = []string{"User:ANONYMOUS"}
	client := brokertest.Start(t, config).Client()
	t.Cleanup(client.Close)
	return client
}

func reading(user string, permission kmsg.ACLPermissionType) auth.ACL {
	return auth.ACL{
		Resource:   auth.Topic("orders"),
		Pattern:    kmsg.ACLResourcePatternTypePrefixed,
		Principal:  "User:" + user,
		Host:       "*",
		Operation:  auth.Read,
		Permission: permission,
	}
}

func allow(user string) auth.ACL { return reading(user, kmsg.ACLPermissionTypeAllow) }
func deny(user string) auth.ACL  { return reading(user, kmsg.ACLPermissionTypeDeny) }

func createACLs(t *testing.T, source *kgo.Client, acls ...auth.ACL) {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType:        acl.Type,
			ResourceName:        acl.Name,
			ResourcePatternType: acl.Pattern,
			Principal:           acl.Principal,
			Host:                acl.Host,
			Operation:           acl.Operation,
			PermissionType:      acl.Permission,
		})
	}
	_, err := request.RequestWith(t.Context(), source)
	require.NoError(t, err)
}

func aclsOf(user string) auth.Filter {
	return auth.Filter{
		ResourceType:        kmsg.ACLResourceTypeAny,
		ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal:           new("User:" + user),
		Operation:           kmsg.ACLOperationAny,
		PermissionType:      kmsg.ACLPermissionTypeAny,
	}
}

func deleteACLs(t *testing.T, source *kgo.Client, users ...string) {
	request := kmsg.NewPtrDeleteACLsRequest()
	for _, user := range users {
		request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter(aclsOf(user)))
	}
	_, err := request.RequestWith(t.Context(), source)
	require.NoError(t, err)
}

func TestARevocationInEitherClusterHolds(t *testing.T) {
	onBoth(t, func(t *testing.T, here *catalog.Catalog) {
		source := aclSource(t, true)
		var log strings.Builder
		copyAndExpect := func(wantCount int, wantChanged bool, want ...auth.ACL) {
			t.Helper()
			count, changed, err := carry.ACLs(t.Context(), source, "old", here, slog.New(slog.NewTextHandler(&log, nil)))
			require.NoError(t, err)
			assert.Equal(t, wantCount, count)
			assert.Equal(t, wantChanged, changed)
			got, _, err := here.Access(t.Context())
			require.NoError(t, err)
			assert.ElementsMatch(t, want, got)
		}

		require.NoError(t, here.AddACLs(t.Context(), []auth.ACL{allow("local"), allow("both"), deny("barred")}))
		createACLs(t, source, allow("ann"), allow("bob"), allow("both"), deny("barred"), deny("eve"))
		all := []auth.ACL{allow("local"), allow("ann"), allow("bob"), allow("both"), deny("barred"), deny("eve")}
		copyAndExpect(5, true, all...)
		copyAndExpect(5, false, all...)

		// What is revoked here does not come back, even when something else changes in the source.
		_, err := here.DeleteACLs(t.Context(), aclsOf("ann"))
		require.NoError(t, err)
		createACLs(t, source, allow("cat"))
		copyAndExpect(6, true, allow("local"), allow("bob"), allow("both"), allow("cat"), deny("barred"), deny("eve"))

		// What is removed there is removed here, except a denial that was here first.
		deleteACLs(t, source, "ann", "bob", "both", "barred", "eve")
		copyAndExpect(1, true, allow("local"), allow("cat"), deny("barred"))
		assert.Regexp(t, `deleted an ACL.*the migration from old.*User:bob`, log.String())

		// To grant it anew in the source grants it here.
		createACLs(t, source, allow("ann"))
		copyAndExpect(2, true, allow("local"), allow("ann"), allow("cat"), deny("barred"))
	})
}

func TestASourceThatCannotListItsACLsRevokesNothing(t *testing.T) {
	here := newCatalog(t)
	_, err := here.CopyACLs(t.Context(), "old", []auth.ACL{allow("ann")})
	require.NoError(t, err)

	_, _, err = carry.ACLs(t.Context(), aclSource(t, false), "old", here, slog.New(slog.DiscardHandler))
	assert.ErrorIs(t, err, kerr.SecurityDisabled)
	got, _, err := here.Access(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []auth.ACL{allow("ann")}, got)
}
