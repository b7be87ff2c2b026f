package protocol

// This file ties package migrate into the server: its commands, and what differs for a topic that has come from another cluster.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Migrations is what the server needs of *migrate.Service, which documents the methods.
type Migrations interface {
	Serve(ctx context.Context, request migration.Request) migration.Response
	CopyOffsetsOf(ctx context.Context, group string)
}

// SetMigrations lets the server take `yarder migrate` commands.
func (s *Server) SetMigrations(m Migrations) { s.migrations.Store(&m) }

// Reload takes in the changes that have been made to the catalog's topics and ACLs past the server.
func (s *Server) Reload(ctx context.Context) error {
	return errors.Join(s.ReloadTopics(ctx), s.reloadAccess(ctx))
}

// CacheChanges returns a number that rises whenever the server learns of a change of topics, ACLs or settings.
func (s *Server) CacheChanges() int64 { return s.cacheChanges.Load() }

// TopicDefaults returns the values of the settings that a topic does not set itself. The caller must not change them.
func (s *Server) TopicDefaults() topic.Settings { return s.defaults() }

// answerMigration serves the command in a request's tagged fields, if there is one. Package migration describes the format.
func (c *call) answerMigration(request, response *kmsg.Tags) {
	request.Each(func(tag uint32, command []byte) {
		if tag != migration.Tag {
			return
		}
		// A Response has no field that JSON cannot encode.
		answer, _ := json.Marshal(c.serveMigration(command))
		response.Set(migration.Tag, answer)
	})
}

func (c *call) serveMigration(command []byte) migration.Response {
	var request migration.Request
	// The cause is left out, since it may quote a secret.
	if err := json.Unmarshal(command, &request); err != nil || request.Version != migration.Version {
		return migration.Response{Error: fmt.Sprintf("this broker takes migrate commands of version %d; use its own release", migration.Version)}
	}

	// Whoever may alter the cluster may give itself any ACL, so that right covers all that a migration does.
	operation := auth.Alter
	if request.OnlyReads() {
		operation = auth.Describe
	}
	if err := errors.Join(c.authorize(operation, auth.Cluster), c.checkWritable()); err != nil {
		return migration.Response{Error: err.Error()}
	}
	migrations := c.migrations.Load()
	if migrations == nil {
		return migration.Response{Error: "the broker is starting", Retry: true}
	}
	defer c.beginWait()()
	return (*migrations).Serve(c.draining, request)
}

// copyOffsetsOf brings a group's offsets up to date from the sources of migrations, in case the group has just left one.
func (c *call) copyOffsetsOf(group string) {
	if migrations := c.migrations.Load(); migrations != nil {
		(*migrations).CopyOffsetsOf(c.draining, group)
	}
}

// checkNotFollowing refuses a change that only the topic's source may make.
func checkNotFollowing(t *topic.Topic) error {
	if t.Following {
		return kafkaerr.New(kerr.PolicyViolation,
			"%s follows another cluster; make the change there, or run `yarder migrate finish` or `yarder migrate abort` first", t.Name)
	}
	return nil
}

// errAwaitsCutOver has a code that every producer retries, and takes to mean that nothing was written.
var errAwaitsCutOver = kafkaerr.New(kerr.NotEnoughReplicas, "the topic is being migrated, and takes records after `yarder migrate finish`")

const (
	// cutOverPatience is a little longer than a cut-over takes once the source's last producer has stopped.
	cutOverPatience = 3 * time.Second
	cutOverPoll     = 20 * time.Millisecond
)

// awaitCutOver holds back the first request of a connection that would be refused until a cut-over. Its producer has probably
// just left the source, and some clients wait for 5 s after any refusal. Later requests are refused at once.
func (c *call) awaitCutOver(request produceRequest) {
	isFollowing := func(t produceTopic) bool {
		found, err := c.topics.find(t.name, t.id)
		return err == nil && found.Following && c.isAllowed(auth.Write, auth.Topic(found.Name))
	}
	if c.hasAwaitedCutOver || !slices.ContainsFunc(request.topics, isFollowing) {
		return
	}
	c.hasAwaitedCutOver = true
	defer c.beginWait()()
	for range cutOverPatience / cutOverPoll {
		if !slices.ContainsFunc(request.topics, isFollowing) {
			return
		}
		c.sleep(cutOverPoll)
	}
}

const (
	// refusalMemory is far longer than a producer takes to learn of a refusal and send its batches again, in order.
	refusalMemory = 5 * time.Second
	maxRefusals   = 10_000
)

type refusalKey struct {
	producer  int64
	epoch     int16
	partition topic.Partition
}

// A refusal is the first of a producer's batches that a topic has turned away before its cut-over.
type refusal struct {
	sequence int32
	at       time.Time
}

// checkCutOver refuses a batch until its topic has been cut over. After that it still refuses a batch that was in flight behind
// a refused one. A partition that does not know the producer would take it as the first, and the records would be out of order.
func (c *call) checkCutOver(a *catalog.Append) error {
	if a.Topic.EpochBase == 0 {
		return nil
	}
	key := refusalKey{producer: a.Batch.Producer(), epoch: a.Batch.Epoch(), partition: a.Partition}
	first, isRefused := c.refusals[key]
	isRefused = isRefused && time.Since(first.at) < refusalMemory
	isBehindRefused := isRefused && a.Batch.Sequence() > first.sequence

	switch {
	case isBehindRefused:
		return errAwaitsCutOver
	case !a.Topic.Following:
		delete(c.refusals, key)
		return nil
	}
	if c.refusals == nil || len(c.refusals) >= maxRefusals {
		c.refusals = map[refusalKey]refusal{}
	}
	c.refusals[key] = refusal{sequence: a.Batch.Sequence(), at: time.Now()}
	return errAwaitsCutOver
}

// A historyOf returns the whole history of a partition's leader epochs.
type historyOf func(topic.Partition) batch.EpochHistory

// loadHistories looks up the epochs that migrated partitions had in their sources. It costs nothing if there are none among ids.
func (c *call) loadHistories(ctx context.Context, ids []topic.Partition) (historyOf, error) {
	bases := map[topic.Partition]int32{}
	var migrated []topic.Partition
	for _, id := range ids {
		if t := c.topics.byPartition(id); t != nil && t.EpochBase > 0 {
			bases[id] = t.EpochBase
			migrated = append(migrated, id)
		}
	}
	if len(migrated) == 0 {
		return c.Logs.History, nil
	}

	sources, err := c.Catalog.SourceEpochs(ctx, migrated)
	return func(id topic.Partition) batch.EpochHistory { return sources[id].Before(c.Logs.History(id), bases[id]) }, err
}
