package auth_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// parseACL reads a topic's ACL of the form "allow User:a * Read orders". A name that ends in "…" is a prefix.
func parseACL(t *testing.T, text string) auth.ACL {
	words := strings.Fields(text)
	name, prefixed := strings.CutSuffix(words[4], "…")
	acl := auth.ACL{Resource: auth.Topic(name), Pattern: kmsg.ACLResourcePatternTypeLiteral, Principal: words[1], Host: words[2]}
	if prefixed {
		acl.Pattern = kmsg.ACLResourcePatternTypePrefixed
	}

	require.NoError(t, acl.Permission.UnmarshalText([]byte(words[0])))
	require.NoError(t, acl.Operation.UnmarshalText([]byte(words[3])))
	require.NoError(t, acl.Check())
	return acl
}

func TestADenialWinsAndNothingIsAllowedByDefault(t *testing.T) {
	// rights says whether the client may read the topic orders, describe it, and read some topic or other.
	type rights struct{ read, describe, readSome bool }
	tests := map[string]rights{
		"allow User:a * Read orders":                              {read: true, describe: true, readSome: true},
		"allow User:* 10.0.0.1 All *":                             {read: true, describe: true, readSome: true},
		"allow User:a * Read ord…":                                {read: true, describe: true, readSome: true},
		"allow User:a * Read ord":                                 {readSome: true},
		"allow User:a * Write orders":                             {describe: true},
		"allow User:a * AlterConfigs orders":                      {},
		"allow User:b * All *; allow User:a 10.0.0.2 All *":       {},
		"allow User:a * All *; deny User:* * Read orders":         {describe: true, readSome: true},
		"deny User:a * Describe o…; allow User:a * Read orders":   {read: true, readSome: true},
		"deny User:a * All or…; allow User:a * Read ord…":         {},
		"allow User:a * Read orders…; deny User:a * Read orders":  {describe: true, readSome: true},
		"allow User:a * Read orders; deny User:a 10.0.0.1 Read *": {describe: true},
	}

	client := auth.Client{Principal: "User:a", Host: "10.0.0.1"}
	orders := auth.Topic("orders")
	for text, want := range tests {
		var acls []auth.ACL
		for line := range strings.SplitSeq(text, ";") {
			acls = append(acls, parseACL(t, line))
		}
		rules := auth.NewRules(acls)

		got := rights{
			read:     rules.Allow(client, auth.Read, orders),
			describe: rules.Allow(client, auth.Describe, orders),
			readSome: rules.AllowSome(client, auth.Read, orders.Type),
		}
		assert.Equal(t, want, got, text)
		assert.False(t, rules.Allow(client, auth.Read, auth.Group("orders")), text)
	}
}
