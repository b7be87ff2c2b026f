package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A TopicSummary is a line of the list of topics.
type TopicSummary struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	Internal   bool   `json:"internal"`
}

// ListTopics returns the topics that the user may see, by name.
func (c *Client) ListTopics(ctx context.Context, internal bool) ([]TopicSummary, error) {
	topics, err := c.admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", Explain(err))
	}
	if !internal {
		topics.FilterInternal()
	}
	summaries := []TopicSummary{}
	_, err = forEach("list topic", topics.Names(), func(name string) error {
		t := topics[name]
		summary := TopicSummary{Name: name, Partitions: len(t.Partitions), Replicas: t.Partitions.NumReplicas(), Internal: t.IsInternal}
		summaries = append(summaries, summary)
		return t.Err
	})
	return summaries, err
}

// A Topic is a topic's description.
type Topic struct {
	Name       string      `json:"name"`
	Partitions []Partition `json:"partitions"`
	Settings   []Setting   `json:"settings"`
}

// A Partition is part of a Topic. An offset that could not be read is -1.
type Partition struct {
	Partition   int32   `json:"partition"`
	Leader      int32   `json:"leader"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	StartOffset int64   `json:"startOffset"`
	EndOffset   int64   `json:"endOffset"`
}

// A Setting is part of a Topic. Its Source is "topic", "broker" or "default".
type Setting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"`
}

// DescribeTopics returns all that can be read of each topic.
func (c *Client) DescribeTopics(ctx context.Context, names []string) ([]Topic, error) {
	topics := []Topic{}
	_, err := forEach("describe topic", names, func(name string) error {
		detail, err := c.Topic(ctx, name)
		if err != nil {
			return err
		}
		partitions, offsetsErr := c.partitions(ctx, detail)
		settings, settingsErr := c.Settings(ctx, name)
		topics = append(topics, Topic{Name: name, Partitions: partitions, Settings: settings})
		return cmp.Or(offsetsErr, settingsErr)
	})
	return topics, err
}

func (c *Client) partitions(ctx context.Context, topic kadm.TopicDetail) (partitions []Partition, firstErr error) {
	starts := list(ctx, c.admin.ListStartOffsets, topic.Topic)
	ends := list(ctx, c.admin.ListEndOffsets, topic.Topic)
	for _, p := range topic.Partitions.Sorted() {
		start, startErr := starts.of(p.Topic, p.Partition)
		end, endErr := ends.of(p.Topic, p.Partition)
		if err := cmp.Or(startErr, endErr); err != nil && firstErr == nil {
			firstErr = fmt.Errorf("the offsets of partition %d: %w", p.Partition, Explain(err))
		}
		partitions = append(partitions, Partition{
			Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR, StartOffset: start, EndOffset: end,
		})
	}
	return partitions, firstErr
}

// Settings returns a topic's settings, by name.
func (c *Client) Settings(ctx context.Context, topic string) ([]Setting, error) {
	settings := []Setting{}
	described, err := c.admin.DescribeTopicConfigs(ctx, topic)
	for _, resource := range described {
		err = cmp.Or(err, refusal(resource.Err, resource.ErrMessage))
		for _, config := range resource.Configs {
			settings = append(settings, Setting{Name: config.Key, Value: config.MaybeValue(), Source: sourceName(config.Source)})
		}
	}
	if err != nil {
		return settings, fmt.Errorf("its settings: %w", Explain(err))
	}
	slices.SortFunc(settings, func(a, b Setting) int { return strings.Compare(a.Name, b.Name) })
	return settings, nil
}

func sourceName(source kmsg.ConfigSource) string {
	switch source {
	case kmsg.ConfigSourceDynamicTopicConfig:
		return "topic"
	case kmsg.ConfigSourceDefaultConfig:
		return "default"
	}
	return "broker"
}

// A NewTopic is what topics are created with. A count of -1 stands for the broker's default.
type NewTopic struct {
	Partitions int32
	Replicas   int16
	Settings   map[string]string
	// IfNotExists leaves a topic that exists as it is, and counts that as success.
	IfNotExists bool
}

// CreateTopics creates each topic.
func (c *Client) CreateTopics(ctx context.Context, names []string, topic NewTopic) ([]Outcome, error) {
	settings := map[string]*string{}
	for name, value := range topic.Settings {
		settings[name] = &value
	}
	return forEach("create topic", names, func(name string) error {
		response, err := c.admin.CreateTopic(ctx, topic.Partitions, topic.Replicas, settings, name)
		if topic.IfNotExists && errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		}
		return refusal(err, response.ErrMessage)
	})
}

// A TopicChange is what is altered in topics. Settings that it does not name stay as they are.
type TopicChange struct {
	Set   map[string]string
	Unset []string
	// Partitions is the new number of partitions, or 0 to keep it.
	Partitions int32
}

// AlterTopics changes each topic. It has the broker check the settings before it adds partitions, which cannot be taken back.
func (c *Client) AlterTopics(ctx context.Context, names []string, change TopicChange) ([]Outcome, error) {
	var settings []kadm.AlterConfig
	for name, value := range change.Set {
		settings = append(settings, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: &value})
	}
	for _, name := range change.Unset {
		settings = append(settings, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name})
	}

	return forEach("alter topic", names, func(name string) error {
		topic, err := c.Topic(ctx, name)
		if err != nil {
			return err
		}
		if change.Partitions == 0 || int(change.Partitions) == len(topic.Partitions) {
			return alterSettings(ctx, c.admin.AlterTopicConfigs, name, settings)
		}

		if err := alterSettings(ctx, c.admin.ValidateAlterTopicConfigs, name, settings); err != nil {
			return err
		}
		responses, err := c.admin.UpdatePartitions(ctx, int(change.Partitions), name)
		if err := cmp.Or(err, responses[name].Err); err != nil {
			return refusal(err, responses[name].ErrMessage)
		}
		if err := alterSettings(ctx, c.admin.AlterTopicConfigs, name, settings); err != nil {
			return fmt.Errorf("the partitions were added, but the settings failed: %w", err)
		}
		return nil
	})
}

type alterFunc func(context.Context, []kadm.AlterConfig, ...string) (kadm.AlterConfigsResponses, error)

func alterSettings(ctx context.Context, alter alterFunc, topic string, settings []kadm.AlterConfig) error {
	if len(settings) == 0 {
		return nil
	}
	responses, err := alter(ctx, settings, topic)
	if err != nil {
		return Explain(err)
	}
	response, err := responses.On(topic, nil)
	return refusal(cmp.Or(err, response.Err), response.ErrMessage)
}

// DeleteTopics deletes each topic.
func (c *Client) DeleteTopics(ctx context.Context, names []string) ([]Outcome, error) {
	return forEach("delete topic", names, func(name string) error {
		response, err := c.admin.DeleteTopic(ctx, name)
		return refusal(err, response.ErrMessage)
	})
}
