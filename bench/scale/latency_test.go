package scale_test

import (
	"testing"
	"time"
)

// steadyLoad is 2,000 records a second.
func steadyLoad(producers int) load {
	return load{producers: producers, rate: 2000, recordSize: recordSize, warmUp: scaled(4 * time.Second), measured: scaled(10 * time.Second)}
}

// BenchmarkLatency compares 100 producers on 1,000 partitions with one producer on one, each on a new cluster.
func BenchmarkLatency(b *testing.B) {
	measure(b, func(r run) {
		const interval = 100 * time.Millisecond
		one := r.latency("One producer on one partition", 1, 1, 0)
		many := r.latency("100 producers on 1,000 partitions", 100, 1000, 0)
		r.atMost("100 producers beside one, p50, ms", many, 1.5, one)

		oneInTransactions := r.latency("One producer on one partition, in transactions", 1, 1, interval)
		manyInTransactions := r.latency("100 producers on 1,000 partitions, in transactions", 100, 1000, interval)
		r.atMost("100 producers in transactions beside one in transactions, p50, ms", manyInTransactions, 2, oneInTransactions)
		r.atMost("100 producers in transactions beside one without, p50, ms", manyInTransactions, 2, one)
	})
}

func (r run) latency(name string, producers, partitions int, transactionInterval time.Duration) (p50 float64) {
	r.part(name, func(r run) {
		l := steadyLoad(producers)
		l.transactionInterval = transactionInterval
		d := r.deploy(clusterSize, partitions)
		result := d.produce(l)

		p50 = result.quantile(0.5)
		r.note(name+": p50, ms", p50)
		r.note(name+": p99, ms", result.quantile(0.99))
		r.note(name+": the brokers' CPU, cores", d.usage().CPU.Seconds()/result.took.Seconds())
		if transactionInterval > 0 {
			r.note(name+": commits a second", float64(result.transactions)/result.took.Seconds())
		}
	})
	return p50
}
