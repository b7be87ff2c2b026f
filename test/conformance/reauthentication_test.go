package conformance_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReauthentication(t *testing.T) {
	sameAt(t, securedKafkaAddress, securedYarderAddress, func(s *session) {
		for _, message := range []string{"\x00admin\x00" + password, "\x00admin\x00wrong", "\x00" + userOf(0) + "\x00" + password} {
			admin := s.as("admin")
			admin.ask("handshake", 1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
			admin.ask("authenticate", 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)})
			admin.ask("next request", 4, &kmsg.ListGroupsRequest{StatesFilter: []string{"Dead"}})
		}
	})
}
