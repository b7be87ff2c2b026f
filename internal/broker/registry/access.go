package registry

import (
	"strings"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// Resource returns what a subject is to the ACLs, since Kafka has no type of resource for it. The subjects TOPIC-key and
// TOPIC-value are that topic. Any other is the topic of its own name, which need not exist. Reading a subject needs Describe.
func Resource(subject string) auth.Resource {
	if subject == catalog.GlobalSubject {
		return auth.Cluster
	}
	for _, suffix := range []string{"-key", "-value"} {
		if name, ok := strings.CutSuffix(subject, suffix); ok && name != "" {
			return auth.Topic(name)
		}
	}
	return auth.Topic(subject)
}
