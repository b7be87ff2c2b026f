package auth_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// identify returns the principal that rules give the subject CN=commonName,OU=Ops/EU,O=Example.
func identify(t require.TestingT, rules auth.PrincipalRules, commonName string) (string, error) {
	name := pkix.Name{CommonName: commonName, OrganizationalUnit: []string{"Ops/EU"}, Organization: []string{"Example"}}
	subject, err := asn1.Marshal(name.ToRDNSequence())
	require.NoError(t, err)
	client, err := rules.Identify(auth.ClientAt("127.0.0.1"), &x509.Certificate{RawSubject: subject})
	return client.Principal, err
}

func TestPrincipalRulesGiveTheNamesThatKafkaGives(t *testing.T) {
	names := map[string]string{
		``:                        "CN=Alice,OU=Ops/EU,O=Example",
		`DEFAULT`:                 "CN=Alice,OU=Ops/EU,O=Example",
		`RULE:^CN=(.*?),.*$/$1/`:  "Alice",
		`RULE:CN=([^,]*),.*/$1/L`: "alice",
		`RULE:^CN=(\w{1,9}),OU=(.*),O=.*$/$1@$2/U,DEFAULT`: "ALICE@OPS/EU",
		`RULE:CN=(\w+)/$1/ , DEFAULT`:                      "CN=Alice,OU=Ops/EU,O=Example",
		"RULE:^O=.*/no/,\n RULE:^.*Ops\\/EU.*$/a\\/b/,":    "a/b",
		`RULE:^CN=(\w+),.*$/$1x$12$4\$/`:                   "AlicexAlice2$4$",
		`RULE:^CN=(?<user>\w+),.*$/${user}/`:               "Alice",
	}
	for text, name := range names {
		rules, err := auth.ParsePrincipalRules(text)
		require.NoError(t, err, text)
		principal, err := identify(t, rules, "Alice")
		require.NoError(t, err, text)
		assert.Equal(t, "User:"+name, principal, text)
	}
}

func TestASubjectThatGetsNoNameIsRefused(t *testing.T) {
	for text, reason := range map[string]string{`RULE:^CN=Bob,.*$/bob/`: "none of", `RULE:^.*$//,DEFAULT`: "empty name"} {
		rules, err := auth.ParsePrincipalRules(text)
		require.NoError(t, err)
		_, err = identify(t, rules, "Alice")
		assert.ErrorContains(t, err, reason)
	}
}

func TestABadPrincipalRuleIsNamed(t *testing.T) {
	reasons := map[string]string{
		`default`:               "rule 1 is neither",
		`DEFAULT,RULE:a/b`:      "rule 2 is neither",
		`RULE:a/b/X`:            "rule 1 is neither",
		`RULE:(a/b/`:            "missing closing )",
		`RULE:(?!root)(.*)/$1/`: "no look-around",
		`RULE:(a)/$/`:           "needs a group's number",
		`RULE:(a)/${user}/`:     "no group named user",
	}
	for text, reason := range reasons {
		_, err := auth.ParsePrincipalRules(text)
		assert.ErrorContains(t, err, reason, text)
	}
}

func TestTheFirstRuleThatMatchesGivesItsReplacementWhateverThatHas(t *testing.T) {
	escaper := strings.NewReplacer(`\`, `\\`, `/`, `\/`, `$`, `\$`)
	rapid.Check(t, func(t *rapid.T) {
		users := rapid.SliceOfNDistinct(rapid.StringMatching(`[a-c./]{1,3}`), 1, 5, rapid.ID).Draw(t, "users")
		names := map[string]string{}
		var texts []string
		for _, user := range users {
			names[user] = rapid.StringMatching(`[a1,/\\${} ]{1,6}`).Draw(t, "name")
			pattern := strings.ReplaceAll(regexp.QuoteMeta(user), "/", `\/`)
			texts = append(texts, "RULE:^CN=("+pattern+"),.*$/"+escaper.Replace(names[user])+"/")
		}

		rules, err := auth.ParsePrincipalRules(strings.Join(texts, ",") + ",DEFAULT")
		require.NoError(t, err)
		for user, name := range names {
			principal, err := identify(t, rules, user)
			require.NoError(t, err)
			assert.Equal(t, "User:"+name, principal)
		}
	})
}

func FuzzPrincipalRules(f *testing.F) {
	f.Add(`RULE:^CN=(?<user>.*?),.*$/$1${user}\/$23/L, DEFAULT`)
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := auth.ParsePrincipalRules(text)
		if err != nil {
			return
		}
		if principal, err := identify(t, rules, "Alice"); err == nil {
			assert.Regexp(t, `(?s)^User:.`, principal)
		}
	})
}
