package protocol

const (
	// A Produce above largeRequest draws on the budget for large ones.
	largeRequest = 16 << 20
	// otherRequestMemory is counted in bytes on the wire. Decoded, they are about twenty times as many.
	otherRequestMemory = 4 * maxOtherRequest
	// minGroupBytes is the limit on one group's metadata, unless --buffer-bytes is larger.
	minGroupBytes = 64 << 20
)

// memory has a budget for each stage at which a client's bytes can wait, so that clients who are
// stuck at one stage take nothing from those at another. docs/sizing.md lists them for operators.
type memory struct {
	// arriving has the bytes received so far of requests that are not whole yet.
	arriving *budget
	// overflow lets one request at a time arrive outside that budget. So a request can be larger
	// than the budget, and requests that each hold a part of it cannot wait for each other for ever.
	overflow *budget

	// A whole request holds one of these until its work is done.
	produce, largeProduce, otherRequests *budget

	// waitingFetches is counted in the bytes of the requests, as otherRequests is.
	waitingFetches *budget
	// records has those of fetches, from before they are loaded until they are sent.
	records *budget
	// answers has everything else that is being sent.
	answers *budget
}

func newMemory(bufferBytes int64) memory {
	return memory{
		arriving:       newBudget(bufferBytes),
		overflow:       newBudget(1),
		produce:        newBudget(bufferBytes),
		largeProduce:   newBudget(2 * largeRequest),
		otherRequests:  newBudget(otherRequestMemory),
		waitingFetches: newBudget(bufferBytes / 4),
		records:        newBudget(bufferBytes),
		answers:        newBudget(bufferBytes),
	}
}

// byName returns the budgets that are counted in bytes, by their label in the metrics.
func (m memory) byName() map[string]*budget {
	return map[string]*budget{
		"arriving":        m.arriving,
		"produce":         m.produce,
		"large_produce":   m.largeProduce,
		"other_requests":  m.otherRequests,
		"waiting_fetches": m.waitingFetches,
		"records":         m.records,
		"answers":         m.answers,
	}
}

// holds is what one connection has of the budgets for whole requests and for answers.
type holds struct{ produce, largeProduce, otherRequests, answer *hold }

func (m memory) newHolds() holds {
	return holds{
		produce:       m.produce.newHold(),
		largeProduce:  m.largeProduce.newHold(),
		otherRequests: m.otherRequests.newHold(),
		answer:        m.answers.newHold(),
	}
}

func (h holds) all() [4]*hold { return [4]*hold{h.produce, h.largeProduce, h.otherRequests, h.answer} }
