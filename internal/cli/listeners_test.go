package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/auth"
	_ "github.com/yarder-project/yarder/test/seeded"
)

// checkListeners checks the flags for listeners and security, and describes each listener. It opens no file and no socket.
func checkListeners(args ...string) ([]string, error) {
	var f securityFlags
	cmd := &cobra.Command{}
	f.listenerFlags.defineAddresses(cmd.Flags())
	f.define(cmd.Flags())
	if err := cmd.ParseFlags(args); err != nil {
		return nil, err
	}
	if err := fromEnvironment(cmd, nil); err != nil {
		return nil, err
	}
	if err := f.check(); err != nil {
		return nil, err
	}

	var descriptions []string
	for _, l := range f.listeners {
		words := append([]string{l.Name, l.Address, l.Advertise}, l.Mechanisms...)
		if l.usesTLS {
			words = append(words, "tls")
		}
		if l.MutualTLS {
			words = append(words, "mutual")
		}
		descriptions = append(descriptions, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return descriptions, nil
}

const (
	keyPair   = " --tls-cert c --tls-key k "
	superUser = " --super-user User:admin "
)

func TestFlagsDescribeListeners(t *testing.T) {
	cases := map[string][]string{
		"":             {"DEFAULT 127.0.0.1:9092"},
		"--advertise=": {"DEFAULT 127.0.0.1:9092"},
		"--acls":       {"DEFAULT 127.0.0.1:9092"},

		"--listen :1 --advertise b:2 --sasl plain,SCRAM-SHA-256 --tls-client-ca a" + keyPair + superUser: {
			"DEFAULT :1 b:2 PLAIN SCRAM-SHA-256 tls mutual",
		},
		"--listen sasl_plaintext://:1 --advertise b:2 --sasl PLAIN" + superUser: {"SASL_PLAINTEXT :1 b:2 PLAIN"},

		"--listen [::1]:1 --listen out=:2 --advertise b:1 --advertise Out=c:2 --sasl OUT=PLAIN,SCRAM-SHA-512": {
			"DEFAULT [::1]:1 b:1", "OUT :2 c:2 PLAIN SCRAM-SHA-512",
		},
		"--listen PLAINTEXT=[::1]:1,A=SASL_SSL://a:2,B=SASL_PLAINTEXT://a:3 --sasl PLAIN,B=SCRAM-SHA-256" + keyPair: {
			"PLAINTEXT [::1]:1", "A a:2 PLAIN tls", "B a:3 SCRAM-SHA-256",
		},
		"--listen SSL://a:1 --listen SASL_SSL://a:2 --sasl PLAIN --tls-client-ca a --tls-client-auth ssl" + keyPair + superUser: {
			"SSL a:1 tls mutual", "SASL_SSL a:2 PLAIN tls",
		},
	}
	for line, want := range cases {
		got, err := checkListeners(strings.Fields(line)...)
		assert.NoError(t, err, line)
		assert.Equal(t, want, got, line)
	}
}

func TestOneVariableGivesSeveralListeners(t *testing.T) {
	t.Setenv("YARDER_LISTEN", "IN=PLAINTEXT://127.0.0.1:1, OUT=SASL_PLAINTEXT://:2")
	t.Setenv("YARDER_ADVERTISE", "IN=a:1,OUT=b:2")
	t.Setenv("YARDER_SASL", "OUT=PLAIN,SCRAM-SHA-256")
	got, err := checkListeners()
	require.NoError(t, err)
	assert.Equal(t, []string{"IN 127.0.0.1:1 a:1", "OUT :2 b:2 PLAIN SCRAM-SHA-256"}, got)
}

func TestFlagsThatWouldBeDroppedOrLeaveAListenerOpenAreRefused(t *testing.T) {
	const two = "--listen A=PLAINTEXT://[::1]:1 --listen B=[::1]:2 "
	const oauth = "--sasl OAUTHBEARER" + superUser
	reasons := map[string]string{
		"--listen=":                           "is empty",
		"--listen [::1]:1 --listen [::1]:2":   "give each a name",
		"--listen INSIDE://[::1]:1":           "a name goes before it",
		"--listen a.b=[::1]:1":                "a name has up to 64",
		"--listen A=9092":                     "must be host:port",
		"--listen SSL://[::1]:1":              "needs --tls-cert",
		"--listen SASL_PLAINTEXT://[::1]:1":   "needs --sasl SASL_PLAINTEXT=MECHANISM",
		"--listen A=:1":                       "add --advertise A=host:port",
		"--listen a:1 --acls":                 "whatever User:ANONYMOUS can",
		"--listen A=a:1,B=a:2 --sasl A=PLAIN": "anyone who reaches a:2",

		"--listen A=a:1,B=a:2 --tls-client-ca a --tls-client-auth A" + keyPair: "anyone who reaches a:2",
		"--listen PLAINTEXT://[::1]:1 --tls-client-ca a" + keyPair:             "needs a listener that is SSL",

		two + "--advertise b:1":                                 "must name its listener",
		two + "--advertise C=b:1":                               "no listener is named C; --listen names A, B",
		two + "--advertise A=b:1,A=b:2":                         "two addresses",
		two + "--sasl A=PLAIN":                                  "make it SASL_PLAINTEXT",
		two + "--sasl C=PLAIN":                                  "no listener is named C",
		two + "--sasl B=PLAIN --sasl SCRAM-SHA-256":             "applies to no listener",
		two + "--sasl B=PLAIN --acls":                           "goes with a --super-user",
		two + "--tls-client-auth B" + keyPair:                   "goes with --tls-client-ca",
		two + "--tls-client-ca a --tls-client-auth A" + keyPair: "which has no TLS",

		superUser:                              "--super-user goes with",
		"--sasl-max-session 1h":                "goes with --sasl",
		"--sasl PLAIN --sasl-max-session 10ms": "at least 1s",
		"--tls-principal-rules DEFAULT":        "asks for client certificates",
		"--tls-principal-rules RULE:a":         "--tls-principal-rules: rule 1",
		"--oauth-issuer https://a":             "go with --sasl OAUTHBEARER",
		oauth:                                  "needs --oauth-issuer",
		oauth + "--oauth-issuer https://a":     "needs --oauth-audience",
		oauth + "--oauth-audience y --oauth-issuer http://a":                         "--oauth-issuer: it must begin with https://",
		oauth + "--oauth-audience y --oauth-issuer a --oauth-jwks-url https://u:p@a": "--oauth-jwks-url: it must have no user",
	}
	for line, reason := range reasons {
		_, err := checkListeners(strings.Fields(line)...)
		assert.ErrorContains(t, err, reason, line)
	}
}

func TestEachListenerGetsWhatNamesItInAnyOrderOfFlags(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`[A-C0-9_-]{1,4}`), 1, 4, rapid.ID).Draw(t, "names")
		var flags, want []string
		for port, name := range names {
			protocol := rapid.SampledFrom(securityProtocols).Draw(t, "protocol")
			flags = append(flags, fmt.Sprintf("--listen=%s=%s://:%d", name, protocol, port), "--advertise="+name+"=h"+name+":1")
			description := fmt.Sprintf("%s :%d h%[1]s:1", name, port)
			if strings.HasPrefix(protocol, "SASL") {
				mechanism := rapid.SampledFrom(auth.PasswordMechanisms).Draw(t, "mechanism")
				flags = append(flags, "--sasl="+strings.ToLower(name)+"="+mechanism)
				description += " " + mechanism
			}
			if strings.HasSuffix(protocol, "SSL") {
				description += " tls"
			}
			want = append(want, description)
		}

		common := strings.Fields("--allow-unauthenticated --acls" + keyPair + superUser)
		got, err := checkListeners(append(common, rapid.Permutation(flags).Draw(t, "flags")...)...)
		require.NoError(t, err)
		assert.ElementsMatch(t, want, got)
	})
}

func FuzzListenerFlags(f *testing.F) {
	f.Add("A=SASL_SSL://:1,[::1]:2", "A=b:1", "A=PLAIN,SCRAM-SHA-256")
	f.Fuzz(func(t *testing.T, listen, advertise, sasl string) {
		flags := securityFlags{
			listenerFlags: listenerFlags{listen: []string{listen}, advertise: []string{advertise}, sasl: []string{sasl}},
			files:         auth.TLSFiles{Certificate: "c", Key: "k"},
		}
		if flags.check() != nil {
			return
		}
		require.NotEmpty(t, flags.listeners)
		for _, l := range flags.listeners {
			assert.True(t, l.Authenticates() || isLoopback(l.Address))
		}
	})
}
