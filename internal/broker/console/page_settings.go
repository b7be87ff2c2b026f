package console

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/monitor"
)

var settingsTemplate = mustParse("settings")

type settingsPage struct {
	Heading topicHeading
	Rows    []settingRow
}

type settingRow struct {
	Name, Value string
	// Meaning is a size or a time in larger units, if the value is one.
	Meaning string
	// Source is "" for Kafka's default.
	Source string
}

var settingSources = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicTopicConfig:         "this topic",
	kmsg.ConfigSourceDynamicDefaultBrokerConfig: "all brokers",
	kmsg.ConfigSourceStaticBrokerConfig:         "a flag",
}

func (v *visit) showSettings() error {
	t, err := v.topicFor(auth.DescribeConfigs)
	if err != nil {
		return err
	}
	response, err := v.b.Server.Request(v.ctx, v.client, &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.Name}},
	})
	if err != nil {
		return err
	}
	result := response.(*kmsg.DescribeConfigsResponse).Resources[0]
	if err := v.kafkaRefusal(result.ErrorCode, result.ErrorMessage); err != nil {
		return err
	}

	var changed, defaults []settingRow
	for _, config := range result.Configs {
		row := settingRow{Name: config.Name, Value: *config.Value, Source: settingSources[config.Source]}
		row.Meaning = meaningOf(row.Name, row.Value)
		if row.Source == "" {
			defaults = append(defaults, row)
		} else {
			changed = append(changed, row)
		}
	}
	return v.show(settingsTemplate, t.Name, settingsPage{Heading: v.headingOf(t, "Settings"), Rows: slices.Concat(changed, defaults)})
}

func meaningOf(name, value string) string {
	const maxMillis = math.MaxInt64 / int64(time.Millisecond)
	n, _ := strconv.ParseInt(value, 10, 64)
	isTime := strings.HasSuffix(name, ".ms")
	isSize := strings.HasSuffix(name, ".bytes")
	switch {
	case (isTime || isSize) && (n == -1 || n == math.MaxInt64):
		return "no limit"
	case isTime && n >= 1000 && n <= maxMillis:
		return monitor.Duration(time.Duration(n) * time.Millisecond)
	case isSize && n >= 1024:
		return monitor.Bytes(n)
	default:
		return ""
	}
}
