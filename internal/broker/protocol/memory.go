package protocol

const (
	// No budget counts a response, the records of a fetch, or a request other than Produce, of up to unbudgetedBytes.
	unbudgetedBytes = readBufferSize
	// A Produce above largeProduceSize draws on the budget for large ones.
	largeProduceSize = 16 << 20
	// otherRequestsCapacity is counted in bytes on the wire. Decoded, the requests take about twenty times as many.
	otherRequestsCapacity = 4 * maxNonProduceSize
)

// budgets has a budget for each stage at which a client's bytes can wait, so that clients who are stuck at one stage
// take nothing from those at another. docs/sizing.md lists them for operators.
type budgets struct {
	// arriving counts the bytes received so far of requests that are not whole yet.
	arriving *budget
	// overflow has one slot, which lets one request at a time arrive outside that budget. So a request can be larger
	// than the budget, and requests that each hold a part of it cannot deadlock.
	overflow *budget

	// One of these three counts a whole request until its work is done.
	produce       *budget
	largeProduce  *budget
	otherRequests *budget

	// waitingFetches counts the Fetch requests that are in a long poll, by their bytes on the wire.
	waitingFetches *budget
	// records counts the records of fetches, from before they are loaded until they are sent.
	records *budget
	// responses counts everything else that is being sent.
	responses *budget
}

func newBudgets(bufferBytes int64) budgets {
	return budgets{
		arriving:       newBudget(bufferBytes),
		overflow:       newBudget(1),
		produce:        newBudget(bufferBytes),
		largeProduce:   newBudget(2 * largeProduceSize),
		otherRequests:  newBudget(otherRequestsCapacity),
		waitingFetches: newBudget(bufferBytes / 4),
		records:        newBudget(bufferBytes),
		responses:      newBudget(bufferBytes),
	}
}

// byLabel returns the budgets that are counted in bytes, by their label in the metrics.
func (b budgets) byLabel() map[string]*budget {
	return map[string]*budget{
		"arriving":        b.arriving,
		"produce":         b.produce,
		"large_produce":   b.largeProduce,
		"other_requests":  b.otherRequests,
		"waiting_fetches": b.waitingFetches,
		"records":         b.records,
		"answers":         b.responses,
	}
}

// connReservations is what one connection has of the budgets for whole requests and for responses.
type connReservations struct {
	produce       *reservation
	largeProduce  *reservation
	otherRequests *reservation
	response      *reservation
}

func (b budgets) newConnReservations() connReservations {
	return connReservations{
		produce:       b.produce.newReservation(),
		largeProduce:  b.largeProduce.newReservation(),
		otherRequests: b.otherRequests.newReservation(),
		response:      b.responses.newReservation(),
	}
}

func (r connReservations) all() [4]*reservation {
	return [4]*reservation{r.produce, r.largeProduce, r.otherRequests, r.response}
}
