package auth_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/test/seeded"
)

// acl reads "allow User:a * Read orders", where a name that ends in "…" is a prefix.
func acl(t *testing.T, text string) auth.ACL {
	words := strings.Fields(text)
	name, prefixed := strings.CutSuffix(words[4], "…")
	a := auth.ACL{Resource: auth.Topic(name), Pattern: kmsg.ACLResourcePatternTypeLiteral, Principal: words[1], Host: words[2]}
	if prefixed {
		a.Pattern = kmsg.ACLResourcePatternTypePrefixed
	}
	require.NoError(t, a.Permission.UnmarshalText([]byte(words[0])))
	require.NoError(t, a.Operation.UnmarshalText([]byte(words[3])))
	require.NoError(t, a.Check())
	return a
}

func TestADenialWinsAndNothingIsAllowedByDefault(t *testing.T) {
	who := auth.Client{Principal: "User:a", Host: "10.0.0.1"}
	for text, want := range map[string][3]bool{ // to read orders, to describe it, and to read some topic
		"allow User:a * Read orders":                              {true, true, true},
		"allow User:* 10.0.0.1 All *":                             {true, true, true},
		"allow User:a * Read ord…":                                {true, true, true},
		"allow User:a * Read ord":                                 {false, false, true},
		"allow User:a * Write orders":                             {false, true, false},
		"allow User:a * AlterConfigs orders":                      {},
		"allow User:b * All *; allow User:a 10.0.0.2 All *":       {},
		"allow User:a * All *; deny User:* * Read orders":         {false, true, true},
		"deny User:a * Describe o…; allow User:a * Read orders":   {true, false, true},
		"deny User:a * All or…; allow User:a * Read ord…":         {},
		"allow User:a * Read orders…; deny User:a * Read orders":  {false, true, true},
		"allow User:a * Read orders; deny User:a 10.0.0.1 Read *": {false, true, false},
	} {
		var acls []auth.ACL
		for line := range strings.SplitSeq(text, ";") {
			acls = append(acls, acl(t, line))
		}
		r, orders := auth.NewRules(acls), auth.Topic("orders")
		assert.Equal(t, want, [3]bool{r.Allow(who, auth.Read, orders), r.Allow(who, auth.Describe, orders), r.AllowSome(who, auth.Read, orders.Type)}, text)
		assert.False(t, r.Allow(who, auth.Read, auth.Group("orders")), text)
	}
}

func TestALoginSucceedsOnlyWithThePasswordAndEveryByteOfItsMessages(t *testing.T) {
	seeded.Cases(t, 40)
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringOfN(rapid.RuneFrom([]rune("ab,=é ")), 1, 4, -1)
		user, password := word.Draw(t, "user"), word.Draw(t, "password")
		credentials, err := auth.FromPassword(user, password)
		require.NoError(t, err)
		flaw := rapid.SampledFrom([]string{"", "", "user", "password", "byte"}).Draw(t, "flaw")
		user, password = user+map[string]string{"user": "x"}[flaw], password+map[string]string{"password": "x"}[flaw]
		mechanism := rapid.SampledFrom([]sasl.Mechanism{
			plain.Auth{User: user, Pass: password}.AsMechanism(), scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
		}).Draw(t, "mechanism")
		session, message, err := mechanism.Authenticate(t.Context(), "")
		require.NoError(t, err)
		if flaw == "byte" {
			message[rapid.IntRange(0, len(message)-1).Draw(t, "at")] ^= 0x40
		}
		login := auth.NewLogin(mechanism.Name())
		for done := false; !done && err == nil; {
			if message, err = login.Step(message, auth.NewUsers(credentials)); err == nil {
				done, message, err = session.Challenge(message)
			}
		}
		assert.Equal(t, []bool{flaw == "", flaw == ""}, []bool{login.Done, err == nil}, err)
	})
}

func FuzzLogin(f *testing.F) {
	credentials, err := auth.FromPassword("a", strings.Repeat("no fuzzer finds this", 3))
	require.NoError(f, err)
	f.Add("n,,n=a,r=abc", "c=biws,r=abc,p=AAAA")
	f.Add("\x00a\x00b", "")
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, mechanism := range auth.Mechanisms {
			login := auth.NewLogin(mechanism)
			answer, _ := login.Step([]byte(first), auth.NewUsers(credentials))
			nonce, _, _ := strings.Cut(string(answer), ",")
			_, _ = login.Step([]byte(strings.Replace(second, "r=abc", nonce, 1)), auth.NewUsers(credentials))
			assert.False(t, login.Done)
		}
	})
}
