package console

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/monitor"
)

// brokersChoice leaves a number of CreateTopics to the broker.
const brokersChoice = -1

var newTopicTemplate = mustParse("new_topic")

func (v *visit) showTopicForm() error { return v.show(newTopicTemplate, "New topic", formPage{}) }

func (v *visit) createTopic() error {
	name := strings.TrimSpace(v.r.PostForm.Get("name"))
	if err := v.requestTopic(name); err != nil {
		return v.showFormAgain(newTopicTemplate, "New topic", topicHeading{}, err)
	}
	return v.finishWrite("created a topic", "/topics/"+name, "topic", name)
}

// requestTopic leaves the checks of the ACLs, the name and the settings to the handler of CreateTopics.
func (v *visit) requestTopic(name string) error {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: brokersChoice, ReplicationFactor: brokersChoice}
	if text := strings.TrimSpace(v.r.PostForm.Get("partitions")); text != "" {
		count, err := strconv.ParseInt(text, 10, 32)
		if err != nil || count < 1 {
			return refuse(http.StatusBadRequest, "The partitions must be a whole number, 1 or more, not %q.", monitor.Name(text))
		}
		wanted.NumPartitions = int32(count)
	}

	settings, err := parsePairs("settings", v.r.PostForm.Get("settings"))
	if err != nil {
		return err
	}
	for _, setting := range settings {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting.name, Value: &setting.value})
	}

	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	response, err := v.b.Server.Request(v.ctx, v.client, request)
	if err != nil {
		return err
	}
	result := response.(*kmsg.CreateTopicsResponse).Topics[0]
	return v.kafkaRefusal(result.ErrorCode, result.ErrorMessage)
}
