package schema

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// headerBytes is the size of what precedes a payload in Confluent's wire format: a zero byte, and the schema's id in four more.
const headerBytes = 5

// SplitID splits a key or a value in Confluent's wire format. The error is an *InvalidError.
func SplitID(data []byte) (id int, payload []byte, err error) {
	if len(data) < headerBytes {
		return 0, nil, invalidf("%d bytes are too few to hold a schema's id", len(data))
	}
	if data[0] != 0 {
		return 0, nil, invalidf("the first byte is 0x%02x, and not the 0 that precedes a schema's id", data[0])
	}
	number := binary.BigEndian.Uint32(data[1:])
	if number > math.MaxInt32 {
		return 0, nil, invalidf("the schema's id is negative")
	}
	return int(number), data[headerBytes:], nil
}

// SplitMessage reads the indexes with which a Protobuf payload says which of the schema's messages it is.
// It returns that message and the rest of the payload. The error is an *InvalidError.
//
// The indexes are zigzag varints, preceded by their count. A count of zero stands for the schema's first message.
func (s *Schema) SplitMessage(payload []byte) (protoreflect.MessageDescriptor, []byte, error) {
	if s.Protobuf == nil {
		return nil, nil, invalidf("a schema of type %s has no messages", s.Kind)
	}
	count, size := binary.Varint(payload)
	if size <= 0 || count < 0 {
		return nil, nil, invalidf("the payload does not begin with a count of message indexes")
	}
	payload = payload[size:]
	messages := s.Protobuf.Messages()
	if imports := s.Protobuf.Imports(); messages.Len() == 0 && imports.Len() == 1 && imports.Get(0).IsPublic {
		// A file that only passes on another stands for it, as in Confluent's serializers.
		messages = imports.Get(0).Messages()
	}
	if messages.Len() == 0 {
		return nil, nil, invalidf("the schema defines no message")
	}

	message := messages.Get(0)
	for range count {
		index, size := binary.Varint(payload)
		if size <= 0 {
			return nil, nil, invalidf("the payload ends within its message indexes")
		}
		payload = payload[size:]
		if index < 0 || index >= int64(messages.Len()) || messages.Get(int(index)).IsMapEntry() {
			return nil, nil, invalidf("the payload has the message index %d, and the schema has no such message", index)
		}
		message = messages.Get(int(index))
		messages = message.Messages()
	}
	return message, payload, nil
}
