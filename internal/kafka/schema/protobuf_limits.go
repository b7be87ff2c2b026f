package schema

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// checkProtobufText measures a .proto file's nesting and its longest word, before the parser sees it.
func checkProtobufText(text string) error {
	depth := 0
	word := 0
	for i := 0; i < len(text); i++ {
		if isWordByte(text[i]) {
			word++
		} else {
			word = 0
		}
		switch rest := text[i:]; {
		case strings.HasPrefix(rest, "//"):
			i += lengthThrough(rest, "\n") - 1
		case strings.HasPrefix(rest, "/*"):
			i += 2 + lengthThrough(rest[2:], "*/") - 1
		case rest[0] == '"', rest[0] == '\'':
			i += quotedLength(rest) - 1
		case strings.IndexByte("{[<(", rest[0]) >= 0:
			depth++
		case strings.IndexByte("}]>)", rest[0]) >= 0:
			depth = max(depth-1, 0)
		}
		if depth > maxProtobufDepth {
			return fmt.Errorf("the schema is nested more than %d deep", maxProtobufDepth)
		}
		if word > maxNameBytes {
			return fmt.Errorf("a name or a number has more than %d bytes", maxNameBytes)
		}
	}
	return nil
}

func isWordByte(b byte) bool {
	return b == '_' || b == '.' || ('0' <= b && b <= '9') || ('a' <= b && b <= 'z') || ('A' <= b && b <= 'Z')
}

// lengthThrough returns the length of text up to and including end, or all of it.
func lengthThrough(text, end string) int {
	if i := strings.Index(text, end); i >= 0 {
		return i + len(end)
	}
	return len(text)
}

// quotedLength returns the length of the string literal with which text begins. Like the parser, it gives up at the line's end.
func quotedLength(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case text[0], '\n':
			return i + 1
		}
	}
	return len(text)
}

// countPublic counts a file, and each way in which its public imports lead to another.
func countPublic(file protoreflect.FileDescriptor) int {
	count := 1
	for _, imported := range all(file.Imports()) {
		if imported.IsPublic {
			count += countPublic(imported.FileDescriptor)
		}
	}
	return count
}

// checkNames measures the full names of what holds other things, each of which gets a copy of that name.
func checkNames(file *descriptorpb.FileDescriptorProto) error {
	longest := longestName(file.MessageType, file.EnumType)
	for _, service := range file.Service {
		longest = max(longest, len(service.GetName()))
	}
	if len(file.GetPackage())+1+longest > maxNameBytes {
		return fmt.Errorf("a full name has more than %d bytes", maxNameBytes)
	}
	return nil
}

func longestName(messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) int {
	longest := 0
	for _, message := range messages {
		longest = max(longest, len(message.GetName())+1+longestName(message.NestedType, message.EnumType))
	}
	for _, enum := range enums {
		longest = max(longest, len(enum.GetName()))
	}
	return longest
}
