package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/yarder-project/yarder/bench/emulator"
	"github.com/yarder-project/yarder/test/servers"
)

// An instance is a broker that was started on empty directories.
type instance struct {
	*servers.Process
	address string
	dirs    []string
	// bucket is nil unless Yarder's store is the emulator.
	bucket *emulator.Bucket
	// settle, if set, waits for the work that the broker does after it has acknowledged.
	settle func(context.Context) error
}

func (i *instance) close() {
	if i.Process != nil {
		i.Kill()
	}
	if i.bucket != nil {
		i.bucket.Close()
	}
	for _, dir := range i.dirs {
		_ = os.RemoveAll(dir)
	}
}

func (i *instance) tempDir(parent string) (string, error) {
	dir, err := os.MkdirTemp(parent, "yarder-bench-")
	i.dirs = append(i.dirs, dir)
	return dir, err
}

func startKafka(settings map[string]string) func(context.Context, *instance) error {
	return func(ctx context.Context, i *instance) error {
		dir, err := i.tempDir(*diskDir)
		if err != nil {
			return err
		}
		kafka, err := servers.StartKafka(ctx, servers.KafkaConfig{Dir: dir, Tuned: true, Settings: settings})
		if err != nil {
			return err
		}
		i.Process = kafka.Process
		i.address = kafka.Address
		return nil
	}
}

// startYarder runs binary, or the one in dist/ if that is empty.
func startYarder(binary string) func(context.Context, *instance) error {
	return func(ctx context.Context, i *instance) error {
		dir, dirErr := i.tempDir(*diskDir)
		store, storeErr := i.newStore()
		if err := errors.Join(storeErr, dirErr); err != nil {
			return err
		}

		yarder := servers.NewYarder(dir, "--store", store)
		yarder.Binary = binary
		err := yarder.Start(ctx)
		i.Process = yarder.Process
		i.address = yarder.Address
		i.settle = func(ctx context.Context) error { return awaitIdle(ctx, yarder) }
		return err
	}
}

// newStore returns what Yarder is given as --store.
func (i *instance) newStore() (string, error) {
	switch *storeKind {
	case "dir":
		return i.tempDir(*memoryDir)
	case "s3":
		i.bucket = emulator.Start(emulator.Delays{})
		return i.bucket.URL(), nil
	}
	return "", fmt.Errorf("-store is dir or s3, not %q", *storeKind)
}

// awaitIdle returns once the WAL is in the bucket, and the broker has used next to no CPU for longer than the janitor's pause.
func awaitIdle(ctx context.Context, yarder *servers.Yarder) error {
	const (
		interval = 1500 * time.Millisecond
		idleCPU  = 50 * time.Millisecond
	)
	var before servers.Usage
	for ctx.Err() == nil {
		_, status, statusErr := servers.Get(ctx, yarder.HTTP, "/status")
		now, usageErr := servers.UsageOf(yarder.PID())
		if err := errors.Join(statusErr, usageErr); err != nil {
			return err
		}
		if strings.Contains(status, `"files": 0`) && now.CPU-before.CPU < idleCPU {
			return nil
		}
		before = now
		time.Sleep(interval)
	}
	return ctx.Err()
}
