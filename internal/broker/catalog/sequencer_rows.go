package catalog

// How a sequencer loads and saves its rows. Each kind takes one statement for PostgreSQL, however many there are.

import (
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// lockTransactionsLater gives s.transactions an entry for each of the ids, also for those that do not exist.
func (s *sequencer) lockTransactionsLater(ids []string) {
	if len(ids) == 0 {
		return
	}
	s.transactions = map[string]*Transaction{}
	for _, id := range ids {
		if s.transactions[id] == nil {
			s.transactions[id] = &Transaction{ID: id, StartedAt: notStarted}
		}
	}

	isWanted, arg := inNames(s.tx, slices.Collect(maps.Keys(s.transactions)))
	var row Transaction
	s.scanLater(selectTransactions+"WHERE id"+isWanted+" ORDER BY id"+forUpdate, []any{arg}, row.fields(), func() {
		*s.transactions[row.ID] = row
	})
}

// loadForAppendsLater locks the partitions of the appends, and loads all that is known there of their producers.
func (s *sequencer) loadForAppendsLater(appends []*Append) {
	ids := make([]topic.Partition, len(appends))
	states := make([]producerState, 0, len(appends))
	s.producers = make(map[producerKey]*producerState, len(appends))
	for i, a := range appends {
		ids[i] = a.Partition
		key := producerKey{producer: a.Batch.Producer(), partition: a.Partition}
		if key.producer >= 0 && s.producers[key] == nil {
			states = append(states, producerState{key: key, firstOffset: noOffset})
			s.producers[key] = &states[len(states)-1]
		}
	}
	s.extents = make([]Extent, 0, len(appends))

	s.lockPartitionsLater(ids)
	if len(states) == 0 {
		return
	}
	keys := make([]any, 0, 2*len(states))
	for i := range states {
		keys = append(keys, states[i].key.producer, int64(states[i].key.partition))
	}
	s.loadProducersLater(keys)
	s.loadOpenPartitionsLater(keys)
	if s.postgres {
		// It is read after the producers, so it covers every one whose row was found to be missing.
		s.scanLater("SELECT value FROM counters WHERE name = 'forgotten'", nil, []any{&s.lastForgotten}, func() {})
	}
}

// lockPartitionsLater gives s.partitions those of ids that exist.
func (s *sequencer) lockPartitionsLater(ids []topic.Partition) {
	wanted := asInt64s(ids)
	slices.Sort(wanted)
	wanted = slices.Compact(wanted)
	isWanted, arg := inList(s.tx, wanted)
	query := "SELECT " + partitionColumns + ", " + s.addressColumn() + " FROM partitions WHERE id" + isWanted + " ORDER BY id" + forUpdate

	s.partitions = make(map[topic.Partition]*lockedPartition, len(wanted))
	found := make([]lockedPartition, 0, len(wanted))
	var row lockedPartition
	s.scanLater(query, []any{arg}, append(row.fields(), &row.address), func() {
		found = append(found, row)
		s.partitions[row.ID] = &found[len(found)-1]
	})
}

// loadProducersLater fills in states of s.producers from the table producers. keys are pairs of a producer and a partition.
// The rows are locked to keep their addresses valid, since ExpireProducers deletes without the lock of the partition.
func (s *sequencer) loadProducersLater(keys []any) {
	var key producerKey
	var epoch int16
	var recent []byte
	var address rowAddress
	s.lookUpLater("producers", "epoch, recent, "+s.addressColumn(), keys, &key, []any{&epoch, &recent, &address}, func() {
		state := s.producers[key]
		state.Producer = sequence.Unpack(epoch, recent)
		state.address = address
	})
}

// loadOpenPartitionsLater is loadProducersLater for the table open_partitions.
func (s *sequencer) loadOpenPartitionsLater(keys []any) {
	var key producerKey
	var firstOffset int64
	s.lookUpLater("open_partitions", "first_offset", keys, &key, []any{&firstOffset}, func() {
		state := s.producers[key]
		state.enlisted = true
		state.firstOffset = firstOffset
	})
}

// lookUpLater locks a table's rows for pairs of a producer and a partition. It scans each row's pair into key, and its columns into dest.
//
// Both forms of the query look each pair up in the primary key. A plain join could be planned, while the table is small,
// as a scan of the whole index.
func (s *sequencer) lookUpLater(table, columns string, keys []any, key *producerKey, dest []any, visit func()) {
	const matches = " WHERE producer = wanted_producer AND partition_id = wanted_partition"
	selectColumns := "SELECT producer, partition_id, " + columns
	query := selectColumns + " FROM wanted CROSS JOIN " + table + matches
	if s.postgres {
		query = "SELECT found.* FROM wanted, LATERAL (" + selectColumns + " FROM " + table + matches + forUpdate + ") found"
	}

	dest = append([]any{&key.producer, (*int64)(&key.partition)}, dest...)
	s.withRows(2, keys, func(rows string, args []any) {
		s.scanLater("WITH wanted (wanted_producer, wanted_partition) AS ("+rows+") "+query, args, dest, visit)
	})
}

// save writes all that the sequencer has changed in memory.
func (s *sequencer) save() {
	s.saveTransaction(slices.Collect(maps.Values(s.changedTransactions))...)
	s.saveProducers()
	s.saveExtents(s.extents...)
	s.saveGrownPartitions()
}

var (
	upsertProducer      = onConflictUpdate("producer, partition_id", "epoch", "recent", "written_at")
	upsertOpenPartition = onConflictUpdate("producer, partition_id", "first_offset")
)

func (s *sequencer) saveProducers() {
	var updated, inserted, opened []any
	var now any = s.now
	for _, state := range s.changedProducers {
		producer := state.key.producer
		partition := int64(state.key.partition)
		if state.address.Valid {
			updated = append(updated, state.address, int64(state.Epoch), state.Pack(), now)
		} else {
			inserted = append(inserted, producer, partition, int64(state.Epoch), state.Pack(), now)
		}
		if state.firstOffsetChanged {
			opened = append(opened, producer, partition, state.firstOffset)
		}
	}

	if s.postgres {
		// A row without an address is new, and nobody else can add it while its partition is locked.
		s.updateAt("producers", []string{"epoch", "recent", "written_at"}, updated)
		s.insert("producers", 5, inserted, "")
	} else {
		s.insert("producers", 5, inserted, upsertProducer)
	}
	s.insert("open_partitions", 3, opened, upsertOpenPartition)
}

func (s *sequencer) saveGrownPartitions() {
	if !s.postgres {
		grown := make([]*Partition, len(s.grown))
		for i, p := range s.grown {
			grown[i] = &p.Partition
		}
		s.savePartitions(grown...)
		return
	}

	columns := []string{"stable_offset", "end_offset", "last_abort", "size"}
	rows := make([]any, 0, (1+len(columns))*len(s.grown))
	s.change.Partitions = slices.Grow(s.change.Partitions, len(s.grown))
	for _, p := range s.grown {
		rows = append(rows, p.address, p.LastStableOffset, p.HighWatermark, p.LastAbort, p.Size)
		s.change.Partitions = append(s.change.Partitions, p.reported())
	}
	s.updateAt("partitions", columns, rows)
}
