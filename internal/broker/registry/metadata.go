package registry

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

const (
	// versionProperty is the property in which Confluent's registry repeats a version's number, once it has been asked to.
	versionProperty = "confluent:version"
	// maxMetadataBytes bounds a schema's metadata, and a configuration, as JSON.
	maxMetadataBytes = 64 << 10
)

// metadata is what a schema may carry beside its text. It is part of what makes two schemas the same.
type metadata struct {
	Tags       map[string][]string `json:"tags,omitempty"`
	Properties map[string]scalar   `json:"properties,omitempty"`
	Sensitive  []string            `json:"sensitive,omitempty"`
}

// A scalar is a string that a client may also write as a number or a Boolean.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[':
		return fmt.Errorf("a property of metadata must be a string, not %.40s", data)
	default:
		*s = scalar(data)
		return nil
	}
}

// decodeStored decodes JSON that the registry has stored. It leaves into as it is if that is empty.
func decodeStored(text string, into any) error {
	if text == "" {
		return nil
	}
	return json.Unmarshal([]byte(text), into)
}

// encodeStored is the reverse of decodeStored.
func encodeStored(value any) string {
	text := toJSON(value)
	if text == "{}" {
		return ""
	}
	return text
}

// mergeMetadata lays each of the layers over those before it. A layer may be nil. Sets come out sorted, so equal results encode alike.
func mergeMetadata(layers ...*metadata) metadata {
	merged := metadata{Tags: map[string][]string{}, Properties: map[string]scalar{}}
	for _, layer := range layers {
		if layer == nil {
			continue
		}
		for path, tags := range layer.Tags {
			merged.Tags[path] = union(merged.Tags[path], tags)
		}
		maps.Copy(merged.Properties, layer.Properties)
		merged.Sensitive = union(merged.Sensitive, layer.Sensitive)
	}
	return merged
}

func union(a, b []string) []string {
	all := append(append([]string{}, a...), b...)
	slices.Sort(all)
	return slices.Compact(all)
}

func (m metadata) hasVersion() bool {
	_, has := m.Properties[versionProperty]
	return has
}

func (m metadata) withVersion(version int) metadata {
	return mergeMetadata(&m, &metadata{Properties: map[string]scalar{versionProperty: scalar(strconv.Itoa(version))}})
}

func (m metadata) withoutVersion() metadata {
	m.Properties = maps.Clone(m.Properties)
	delete(m.Properties, versionProperty)
	return m
}

// hasProperties pairs each key with the value at the same index.
func (m metadata) hasProperties(keys, values []string) bool {
	for i := range min(len(keys), len(values)) {
		if value, has := m.Properties[keys[i]]; !has || string(value) != values[i] {
			return false
		}
	}
	return len(m.Properties) > 0
}
