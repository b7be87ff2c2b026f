// Package conformance_test sends the same requests to Kafka 4.2 and to Yarder, and requires the same answers.
//
// A test is a script that is passed to same, which runs it once against each broker. The script states no expectations.
// Instead, session.ask and session.note add what the broker answered to a transcript, and the two transcripts must be equal.
// session.do sends a request without noting its answer, which suits set-up. render_test.go says which fields are not compared.
package conformance_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	kafkaAddress, yarderAddress string
	// At these, clients sign in with SASL and need ACLs.
	securedKafkaAddress, securedYarderAddress string
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, startBrokers) }

// startBrokers starts the brokers that all tests share.
func startBrokers() error {
	dir, err := os.MkdirTemp("", "yarder-conformance-")
	if err != nil {
		return err
	}
	rig.AtExit(func() { _ = os.RemoveAll(dir) })

	if err := startYarder(dir); err != nil {
		return err
	}
	if err := startSecuredYarder(dir + "/secured"); err != nil {
		return err
	}
	return startKafka(dir)
}

func startYarder(dir string) error {
	// Its janitor is kept busy, so that answers come from the WAL and from packs alike.
	yarder := servers.NewYarder(dir, "--data", dir+"/yarder",
		"--group-initial-delay=0s", "--wal-file-age=100ms", "--roll-age=1s", "--cache-bytes=4MiB")
	if err := yarder.Start(context.Background()); err != nil {
		return err
	}
	rig.AtExit(yarder.Kill)
	yarderAddress = yarder.Address
	return nil
}

// startKafka starts one node, which has both a plain and a secured listener.
func startKafka(dir string) error {
	securedKafkaAddress = fmt.Sprint("127.0.0.1:", servers.FreePort())
	prompt := map[string]string{
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",

		"log.cleaner.backoff.ms":                  "200",
		"group.share.min.record.lock.duration.ms": "1000",
	}
	kafka, err := servers.StartKafka(context.Background(), servers.KafkaConfig{
		Dir:      dir,
		Listener: "SASL_PLAINTEXT://" + securedKafkaAddress,
		Settings: rig.Merge(kafkasSecurity(), prompt),
	})
	if err != nil {
		return err
	}
	rig.AtExit(kafka.Kill)
	kafkaAddress = kafka.Address
	return nil
}
