package conformance_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func alterQuotaRequest(key string, value float64, entity ...kmsg.AlterClientQuotasRequestEntryEntity) *kmsg.AlterClientQuotasRequest {
	op := kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: value}
	return &kmsg.AlterClientQuotasRequest{
		Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: entity, Ops: []kmsg.AlterClientQuotasRequestEntryOp{op}}},
	}
}

func TestQuotasAreStoredAndDescribed(t *testing.T) {
	type part = kmsg.AlterClientQuotasRequestEntryEntity
	type component = kmsg.DescribeClientQuotasRequestComponent
	same(t, func(s *session) {
		user := part{Type: "user", Name: &s.name}
		s.ask("of a user", 0, alterQuotaRequest("producer_byte_rate", 1000, user))
		s.ask("of its client", 1, alterQuotaRequest("request_percentage", 1.5, user, part{Type: "client-id", Name: new("a&b=c")}))
		s.ask("of its others", 1, alterQuotaRequest("controller_mutation_rate", 7, user, part{Type: "client-id"}))
		s.ask("unknown", 1, alterQuotaRequest("bytes", 1, user))
		s.ask("zero", 1, alterQuotaRequest("consumer_byte_rate", 0, user))
		s.ask("a fraction", 1, alterQuotaRequest("consumer_byte_rate", 1.5, user))
		s.ask("of nobody", 1, alterQuotaRequest("consumer_byte_rate", 1))
		s.ask("of no type", 1, alterQuotaRequest("consumer_byte_rate", 1, part{Type: "zone", Name: &s.name}))

		describe := func(strict bool, more ...component) *kmsg.DescribeClientQuotasRequest {
			return &kmsg.DescribeClientQuotasRequest{
				Strict:     strict,
				Components: append(more, component{EntityType: "user", Match: &s.name}),
			}
		}
		s.ask("all", 1, describe(false), has("controller_mutation_rate"))
		s.ask("strictly", 0, describe(true))
		s.ask("the default", 1, describe(false, component{EntityType: "client-id", MatchType: 1}))
		s.ask("any client", 1, describe(true, component{EntityType: "client-id", MatchType: 2}))
		s.ask("twice", 1, describe(false, component{EntityType: "user", MatchType: 2}))
		s.ask("no type", 1, describe(false, component{EntityType: "zone", MatchType: 2}))

		removal := alterQuotaRequest("producer_byte_rate", 0, user)
		removal.Entries[0].Ops[0].Remove = true
		s.ask("removed", 1, removal)
		s.ask("afterwards", 1, describe(true), lacks("producer_byte_rate"))
	})
}
