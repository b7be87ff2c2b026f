// Package migrate moves topics here from another cluster, the source, with the offsets that they have there.
//
// The invariant is that a topic which follows a source holds a prefix of the source's log, batch for batch. If the source's log
// stops being one that the copy is a prefix of, the topic is stopped and says why. Nothing is ever written to the source.
//
// All state is in the catalog, so any broker takes any command and any may crash at any time:
//
//	service.go      keeps a runner for each source, on every broker
//	settings.go     what the catalog stores of a source
//	source.go       asking the source for its topics and offsets
//	command_*.go    start, status, finish, abort and forget
//
// One broker coordinates each source (coordinator.go). Two may do so for a moment, which only repeats work:
//
//	topics.go       new topics and partitions, their settings, and their tiered history
//	groups.go       groups' offsets
//	watch.go        the lag, the log start offsets, and writes after the cut-over
//
// Every broker copies the partitions that it leads (copier.go):
//
//	verify.go       whether the source still has the log that was copied
//	fetcher.go      fetching from one of the source's brokers
//	draft.go        what batches mean for transactions, producers and epochs, with no I/O
//	importer.go     putting them into packs and the catalog
package migrate
