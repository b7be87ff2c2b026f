package survey

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// maxNamed is how many names a finding spells out.
const maxNamed = 10

// findings are what a check has found.
type findings []finding

// A finding concerns a topic, or else its Subject.
type finding struct {
	migration.Finding
	topic string
}

func (f *findings) note(subject, format string, args ...any) {
	*f = append(*f, finding{Finding: migration.Finding{Subject: subject, Text: fmt.Sprintf(format, args...)}})
}

func (f *findings) block(subject, format string, args ...any) {
	*f = append(*f, finding{Finding: migration.Finding{Subject: subject, Text: fmt.Sprintf(format, args...), Blocks: true}})
}

func (f *findings) noteTopic(name, format string, args ...any) {
	*f = append(*f, finding{topic: name, Finding: migration.Finding{Text: fmt.Sprintf(format, args...)}})
}

func (f *findings) blockTopic(name, format string, args ...any) {
	*f = append(*f, finding{topic: name, Finding: migration.Finding{Text: fmt.Sprintf(format, args...), Blocks: true}})
}

// unchecked is for something that does not carry over, and that the source would not list.
func (f *findings) unchecked(subject string, err error) {
	f.note(subject, "They are not copied, and the source did not say whether it has any: %s.", reason(err))
}

// list returns the findings that block, and then the others. Topics of which the same is said share one finding.
func (f findings) list() []migration.Finding {
	var distinct []migration.Finding
	topicsOf := map[migration.Finding][]string{}
	for _, each := range f {
		if _, isSeen := topicsOf[each.Finding]; !isSeen {
			distinct = append(distinct, each.Finding)
		}
		topicsOf[each.Finding] = append(topicsOf[each.Finding], each.topic)
	}

	blocking := []migration.Finding{}
	var others []migration.Finding
	for _, each := range distinct {
		if each.Subject == "" {
			each.Subject = subjectOfTopics(topicsOf[each])
		}
		if each.Blocks {
			blocking = append(blocking, each)
		} else {
			others = append(others, each)
		}
	}
	return append(blocking, others...)
}

func subjectOfTopics(names []string) string {
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) == 1 {
		return "topic " + names[0]
	}
	return "topics " + someOf(names)
}

// someOf lists the first few names in order, and counts the rest.
func someOf(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) <= maxNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
}

// quote is for a name that a client has chosen, which may be long or hold control characters.
func quote(name string) string { return fmt.Sprintf("%.100q", name) }

// reason returns an error's text, to go before a full stop.
func reason(err error) string { return strings.TrimSuffix(err.Error(), ".") }
