package scale_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/bench/emulator"
	"github.com/yarder-project/yarder/test/rig"
)

// BenchmarkObjects trickles 30 MB to 1,000 partitions of one broker, which rolls every few seconds.
func BenchmarkObjects(b *testing.B) {
	measure(b, func(r run) {
		flags := []string{"--wal-file-age", "1s", "--roll-age", "4s", "--garbage-grace", "2s"}
		l := load{producers: 1, rate: 500, recordSize: recordSize, measured: scaled(time.Minute)}
		d := r.deploy(1, 1000, flags...)
		d.produce(l)
		time.Sleep(scaled(40 * time.Second))

		r.atMost("Objects 40 s later", float64(d.bucket.ObjectCount()), 1, 100)
		writing := d.bucket.TakeTraffic()
		r.show("requests until then", writing)
		r.atMost("PUTs in all", writing.Sum(emulator.Writes).Requests, 1, 500)

		d.restart(flags...)
		d.bucket.TakeTraffic()
		read := d.consume(l.records())
		r.atMost("GETs to replay", d.bucket.TakeTraffic().Sum(emulator.Reads).Requests, 1, 500)
		r.note("Records replayed, %", 100*float64(read)/float64(l.records()))
	})
}

// BenchmarkReplay has one consumer read 180 MB of 1,000 partitions after a restart, from WAL files and then from packs.
func BenchmarkReplay(b *testing.B) {
	measure(b, func(r run) {
		r.part("one broker", func(r run) { r.replay("One broker", 1) })
		r.part("three brokers", func(r run) { r.replay("Three brokers", clusterSize) })
	})
}

func (r run) replay(name string, brokers int) {
	l := load{producers: 1, rate: 12_000, recordSize: recordSize, measured: scaled(15 * time.Second)}
	d := r.deploy(brokers, 1000)
	d.produce(l)
	d.replayCold(name+", from WAL files", l.records())

	d.restart("--roll-age", "1s", "--garbage-grace", "1s")
	rig.Eventually(r, func(t *assert.CollectT) { assert.Zero(t, d.bucket.ObjectCount(emulator.WALFiles)) })
	d.replayCold(name+", from packs", l.records())
}

// replayCold counts all that the brokers download meanwhile, also for their janitors, against the bytes of the values.
func (d *deployment) replayCold(name string, records int) {
	d.restart()
	d.bucket.TakeTraffic()
	started := time.Now()
	read := float64(d.consume(records) * recordSize)
	took := time.Since(started)

	requests := d.bucket.TakeTraffic()
	d.show(name, requests)
	downloads := requests.Sum(emulator.Reads)
	d.atMost(name+": MB downloaded for each MB read", downloads.Bytes/read, 1.5, 1)
	d.note(name+": GETs", downloads.Requests)
	d.note(name+": MB/s", read/1e6/took.Seconds())
}
