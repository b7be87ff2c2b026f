package auth_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/test/seeded"
)

// exchange passes messages between a client and a login, until the client is done or either side fails.
func exchange(client sasl.Session, message []byte, login *auth.Login, users auth.Users) error {
	for {
		reply, err := login.Step(message, users)
		if err != nil {
			return err
		}
		done, next, err := client.Challenge(reply)
		if done || err != nil {
			return err
		}
		message = next
	}
}

func TestALoginSucceedsOnlyWithThePasswordAndEveryByteOfItsMessages(t *testing.T) {
	seeded.Cases(t, 40)
	rapid.Check(t, func(t *rapid.T) {
		// The alphabet has the characters that SCRAM must escape.
		word := rapid.StringOfN(rapid.RuneFrom([]rune("ab,=é ")), 1, 4, -1)
		user := word.Draw(t, "user")
		password := word.Draw(t, "password")
		credentials, err := auth.FromPassword(user, password)
		require.NoError(t, err)

		flaw := rapid.SampledFrom([]string{"", "", "user", "password", "byte"}).Draw(t, "flaw")
		switch flaw {
		case "user":
			user += "x"
		case "password":
			password += "x"
		}
		mechanism := rapid.SampledFrom([]sasl.Mechanism{
			plain.Auth{User: user, Pass: password}.AsMechanism(),
			scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
			scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
		}).Draw(t, "mechanism")
		client, message, err := mechanism.Authenticate(t.Context(), "")
		require.NoError(t, err)
		if flaw == "byte" {
			at := rapid.IntRange(0, len(message)-1).Draw(t, "at")
			message[at] ^= 0x40
		}

		login := auth.NewLogin(mechanism.Name())
		err = exchange(client, message, login, auth.NewUsers(credentials))
		wantSuccess := flaw == ""
		assert.Equal(t, wantSuccess, login.Done, err)
		assert.Equal(t, wantSuccess, err == nil, err)
	})
}

func FuzzLogin(f *testing.F) {
	credentials, err := auth.FromPassword("a", strings.Repeat("no fuzzer finds this", 3))
	require.NoError(f, err)
	f.Add("n,,n=a,r=abc", "c=biws,r=abc,p=AAAA")
	f.Add("\x00a\x00b", "")

	f.Fuzz(func(t *testing.T, first, second string) {
		for _, mechanism := range auth.PasswordMechanisms {
			login := auth.NewLogin(mechanism)
			reply, _ := login.Step([]byte(first), auth.NewUsers(credentials))

			// The second message gets the server's nonce, which the fuzzer could not guess.
			nonce, _, _ := strings.Cut(string(reply), ",")
			_, _ = login.Step([]byte(strings.Replace(second, "r=abc", nonce, 1)), auth.NewUsers(credentials))
			assert.False(t, login.Done)
		}
	})
}
