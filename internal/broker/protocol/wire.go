package protocol

import (
	"github.com/twmb/franz-go/pkg/kbin"
)

// Package kmsg decodes and encodes all messages but those that carry records: the Produce request, and the Fetch and ShareFetch
// responses. This file has what is needed to do those by hand, in both the flexible and the older versions (KIP-482).

// noTaggedFields ends a struct in a flexible version. It is the count of its tagged fields.
const noTaggedFields = 0

func skipTaggedFields(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint() // the tag
		size := r.Uvarint()
		r.Span(int(size))
	}
}

// stringOrEmpty returns a nullable string, or "" for null.
func stringOrEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// A wireReader reads the fields whose form depends on whether a version is flexible.
type wireReader struct {
	kbin.Reader
	flexible bool
}

// arrayLen returns the length of an array, or 0 for null.
func (r *wireReader) arrayLen() int {
	if r.flexible {
		return max(0, int(r.CompactArrayLen()))
	}
	return max(0, int(r.ArrayLen()))
}

func (r *wireReader) nullableString() *string {
	if r.flexible {
		return r.CompactNullableString()
	}
	return r.NullableString()
}

func (r *wireReader) nullableBytes() []byte {
	if r.flexible {
		return r.CompactNullableBytes()
	}
	return r.NullableBytes()
}

func (r *wireReader) endStruct() {
	if r.flexible {
		skipTaggedFields(&r.Reader)
	}
}

// appendLength appends the length of an array or of bytes. The length of null is -1.
func (c *call) appendLength(out []byte, n int) []byte {
	if c.flexible {
		return kbin.AppendUvarint(out, uint32(n+1))
	}
	return kbin.AppendInt32(out, int32(n))
}

func (c *call) appendString(out []byte, s string) []byte {
	if c.flexible {
		return kbin.AppendCompactString(out, s)
	}
	return kbin.AppendString(out, s)
}

func (c *call) appendStructEnd(out []byte) []byte {
	if c.flexible {
		return append(out, noTaggedFields)
	}
	return out
}
