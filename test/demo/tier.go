package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

const segmentSize = 12 << 20

type demo struct {
	bucket *servers.Bucket
	proxy  *faultproxy.Proxy
	kafka  *servers.Kafka
	topic  *workload.Topic
	// shown is how many bytes of the broker's log show has gone through.
	shown int
}

func showPlugin(ctx context.Context, dir string) (err error) {
	step("Taking Kafka %s from Maven Central (once)", servers.KafkaVersion)
	if _, err := servers.KafkaJars(ctx, servers.KafkaVersion); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()

	var d demo
	store := servers.StartFakeS3()
	defer store.Stop()
	d.bucket, err = store.NewBucket(ctx)
	if err != nil {
		return err
	}
	d.proxy = faultproxy.Start(store.URL, nil)
	defer d.proxy.Close()

	step("Starting Kafka with the plugin, and an S3 server at %s", d.proxy.URL)
	settings := d.bucket.PluginSettings(d.proxy.URL)
	settings["yarder.state.dir"] = filepath.Join(dir, "state")
	d.kafka, err = servers.StartKafka(ctx, servers.KafkaConfig{Dir: dir, Settings: servers.Tiering(settings)})
	if err != nil {
		return err
	}
	defer d.kafka.AwaitDaemons(10 * time.Second)
	defer d.kafka.Kill()
	d.topic, err = workload.NewTopic(ctx, d.kafka, "orders", 1, segmentSize)
	if err != nil {
		return err
	}
	defer d.topic.Close()

	for _, act := range []func(context.Context) error{d.forgetUpload, d.killDaemon, d.readBack} {
		if err := act(ctx); err != nil {
			return fmt.Errorf("%w\n\nThe broker's log ends:\n%s", err, d.kafka.Tail(30))
		}
	}
	return nil
}

func (d *demo) forgetUpload(ctx context.Context) error {
	step("Producing a segment. The store will forget its upload at the second part")
	d.proxy.Add(faultproxy.When(faultproxy.First(1, faultproxy.PartNumber(2)), faultproxy.Vanish))
	if err := errors.Join(d.topic.Produce(ctx, segmentSize+1<<20), d.topic.AwaitTiered(ctx)); err != nil {
		return err
	}
	return d.show("restarting the upload", "copy finished")
}

func (d *demo) killDaemon(ctx context.Context) error {
	step("Producing two more. The daemon will get SIGKILL in the middle of a copy")
	gate := faultproxy.NewGate()
	d.proxy.Add(faultproxy.When(faultproxy.PartNumber(2), gate.Hold))
	if err := d.topic.Produce(ctx, 2*segmentSize); err != nil {
		return err
	}
	select {
	case <-gate.Reached:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := d.kafka.SignalDaemon(syscall.SIGKILL); err != nil {
		return err
	}
	gate.Open()
	if err := d.topic.AwaitTiered(ctx); err != nil {
		return err
	}
	return d.show("copy failed", "daemon ready", "copy finished")
}

func (d *demo) readBack(ctx context.Context) error {
	step("The broker's disk now begins at offset %d. Consuming from offset 0", d.topic.LocalSegments(d.kafka, 0)[0])
	if err := d.topic.Verify(ctx); err != nil {
		return err
	}
	keys, err := d.bucket.Keys(ctx)
	if err != nil {
		return err
	}
	uploads, err := d.bucket.Uploads(ctx)
	fmt.Printf("   All %d records match. The bucket holds %d objects and %d unfinished uploads.\n",
		d.topic.End(0), len(keys), len(uploads))
	return err
}

var pluginLine = regexp.MustCompile(`(\w+) io\.yarder\.kafka\.RemoteStorageManager - (.*)`)

// show prints the plugin's new log lines, except those about a copy's phases, and fails unless they hold each of wanted.
func (d *demo) show(wanted ...string) error {
	whole := d.kafka.Log()
	log := whole[d.shown:]
	d.shown = len(whole)

	for _, match := range pluginLine.FindAllStringSubmatch(log, -1) {
		level, message := match[1], match[2]
		if !strings.HasPrefix(message, "copy phase") {
			fmt.Printf("   %-5s %s\n", level, message)
		}
	}
	for _, text := range wanted {
		if !strings.Contains(log, text) {
			return fmt.Errorf("the broker's log lacks %q", text)
		}
	}
	return nil
}
