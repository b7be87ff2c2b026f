package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/yarder-project/yarder/test/servers"
)

// An instance is a broker that was started on empty directories.
type instance struct {
	*servers.Process
	address string
	dirs    []string
	// settle, if set, waits for the work that the broker does after it has acknowledged.
	settle func(context.Context) error
}

func (i *instance) close() {
	if i.Process != nil {
		i.Kill()
	}
	for _, dir := range i.dirs {
		_ = os.RemoveAll(dir) // it is a temporary directory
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
		if err == nil {
			i.Process, i.address = kafka.Process, kafka.Address
		}
		return err
	}
}

func startYarder(ctx context.Context, i *instance) error {
	dir, dirErr := i.tempDir(*diskDir)
	bucket, err := i.tempDir(*memoryDir)
	if err = errors.Join(err, dirErr); err != nil {
		return err
	}
	yarder := servers.NewYarder(dir, "--store", bucket)
	err = yarder.Start(ctx)
	i.Process, i.address = yarder.Process, yarder.Address
	// It has settled once the WAL has left and it has been all but idle for longer than the janitor's pause.
	i.settle = func(ctx context.Context) error {
		for before := (servers.Usage{}); ctx.Err() == nil; time.Sleep(1500 * time.Millisecond) {
			_, status, err := servers.Get(ctx, yarder.HTTP, "/status")
			now, usageErr := servers.UsageOf(yarder.PID())
			if err = errors.Join(err, usageErr); err != nil || strings.Contains(status, `"files": 0`) && now.CPU-before.CPU < 50*time.Millisecond {
				return err
			}
			before = now
		}
		return ctx.Err()
	}
	return err
}
