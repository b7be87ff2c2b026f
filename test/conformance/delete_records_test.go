package conformance_test

import (
	"fmt"
	"testing"
)

func TestRecordsCanBeDeletedPastAnOpenTransaction(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		first := t.producer("-first")
		second := t.producer("-second")
		for _, p := range []*producer{first, second} {
			p.init("begun", 5)
			p.write("written", 12, true)
		}
		look := func(what string, start int64) {
			s.ask(what, 7, t.listOffsetsRequest(latest, readCommitted))
			s.ask(what, 12, t.fetchRequest(start, readCommitted))
		}

		for _, start := range []int64{2, 4} {
			s.ask(fmt.Sprint("deleted up to ", start), 2, t.deleteRecordsRequest(start))
			look("the last stable offset is the start", start)
		}

		s.ask("a plain batch", 12, t.produceRequest(0, plain(0, 2).Bytes()))
		second.write("written after the start", 12, true)
		look("both are open", 4)
		first.end("committed", 5, true)
		look("one is open", 4)
		second.end("aborted", 5, false)
		s.awaitPacks()
		look("none is open", 4)
	})
}
