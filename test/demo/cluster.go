package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/servers"
)

const clusterRecords = 3000

func showCluster(ctx context.Context, dir string) error {
	step("Starting PostgreSQL and an S3 server")
	// PostgreSQL's directory is not inside dir, since it may run as another user.
	home, err := os.MkdirTemp("", "yarder-postgres-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	postgres, err := servers.StartPostgres(ctx, home)
	if err != nil {
		return err
	}
	defer postgres.Shutdown()
	database, err := postgres.NewDatabase(ctx)
	if err != nil {
		return err
	}
	store := servers.StartFakeS3()
	defer store.Stop()
	bucket, err := store.NewBucket(ctx)
	if err != nil {
		return err
	}

	flags := []string{"--catalog", database, "--store", bucket.StoreURL(store.URL, "kafka"), "--default-partitions", "6"}
	step("Starting three of: yarder serve %s", strings.Join(flags, " "))
	var brokers []*servers.Yarder
	var addresses []string
	for i := range 3 {
		y := servers.NewYarder(filepath.Join(dir, strconv.Itoa(i)), flags...)
		if err := os.Mkdir(y.Dir, 0o700); err != nil {
			return err
		}
		if err := y.Launch(); err != nil {
			return err
		}
		// A plain "defer y.Kill()" would bind the present process, and a restart replaces that.
		defer func() { y.Kill() }()
		if err := y.AwaitReady(ctx); err != nil {
			return err
		}
		brokers = append(brokers, y)
		addresses = append(addresses, y.Address)
		fmt.Printf("   %s, with a status page at http://%s/\n", y.Address, y.HTTP)
	}

	if err := loseBroker(ctx, brokers[0], addresses); err != nil || !*stay {
		return err
	}
	step("The cluster runs until Ctrl-C. Try: kcat -b %s -L", strings.Join(addresses, ","))
	<-ctx.Done()
	return nil
}

func loseBroker(ctx context.Context, victim *servers.Yarder, addresses []string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(addresses...), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		return err
	}
	defer client.Close()
	step("Producing %d records. Half-way, %s gets SIGKILL and loses its disk", clusterRecords, victim.Address)
	var outcome kgo.FirstErrPromise
	for i := range clusterRecords {
		if i == clusterRecords/2 {
			victim.Kill()
			if err := os.RemoveAll(victim.DataDir()); err != nil {
				return err
			}
		}
		client.Produce(ctx, kgo.KeyStringRecord(strconv.Itoa(i), "an order"), outcome.Promise())
		time.Sleep(time.Millisecond)
	}
	if err := outcome.Err(); err != nil {
		return err
	}

	step("Starting it again, and consuming from the start")
	if err := victim.Start(ctx); err != nil {
		return err
	}
	client.AddConsumeTopics("orders")
	seen := map[string]bool{}
	for len(seen) < clusterRecords {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d records: %w", len(seen), err)
		}
		for record := range fetches.RecordsAll() {
			if seen[string(record.Key)] {
				return fmt.Errorf("record %s came twice", record.Key)
			}
			seen[string(record.Key)] = true
		}
	}
	fmt.Printf("   All %d records came back, once each.\n", clusterRecords)
	return nil
}
