package tables_test

import (
	"os"
	"testing"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// BenchmarkMemory measures the broker's peak while a table takes in a history, with more and more that could make it grow.
func BenchmarkMemory(b *testing.B) {
	const reference = "16 partitions"
	var table figures.Table
	measure := func(partitions int32, records int, settings map[string]string) (peak float64) {
		b.Run(yarder, func(b *testing.B) {
			broker := startBroker(b, partitions)
			broker.fill(records)
			broker.enableTable(settings)
			broker.awaitRows(records)
			peak = broker.peakResident()
		})
		return peak
	}

	few := measure(16, historyRecords, nil)
	targets := map[string]figures.Target{}
	compare := func(figure string, peak float64) {
		table.Add(yarder, figure, peak)
		table.Add(reference, figure, few)
		targets[figure] = figures.Target{Against: reference, AtMost: 1.5}
	}
	compare("Peak memory with 1,000 partitions, MiB", measure(1000, historyRecords, nil))
	compare("The same with three times the history", measure(1000, 3*historyRecords, nil))
	inBuckets := map[string]string{topic.TablePartitionBy: "[bucket(id, 1000)]"}
	compare("The same, into 1,000 partitions of the table", measure(1000, historyRecords, inBuckets))
	table.Print(os.Stdout, targets)
}
