package tier

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
)

// A lineHandler is the slog.Handler that turns each record into the line that the plugin passes to SLF4J.
type lineHandler struct {
	emit     func(line []byte)
	redactor redactor
	debug    bool
	attrs    []slog.Attr
}

func (h lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return h.debug || level >= slog.LevelInfo
}

// Handle writes the handler's own attributes last, so that the lines of a call end with its segment and partition.
// Of two attributes with one key, only the first is written.
func (h lineHandler) Handle(_ context.Context, record slog.Record) error {
	line := fmt.Appendf(nil, "%c %s", record.Level.String()[0], h.redactor.redact(record.Message))

	var keys []string
	add := func(attr slog.Attr) bool {
		if !slices.Contains(keys, attr.Key) {
			line = fmt.Appendf(line, " %s=%s", attr.Key, h.formatValue(attr.Value))
			keys = append(keys, attr.Key)
		}
		return true
	}
	record.Attrs(add)
	for _, attr := range h.attrs {
		add(attr)
	}

	h.emit(line)
	return nil
}

func (h lineHandler) formatValue(value slog.Value) string {
	text := h.redactor.redact(value.Resolve().String())
	if text == "" || strings.ContainsAny(text, ` "`) {
		return strconv.Quote(text)
	}
	return text
}

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

// WithGroup ignores the group, since a line has no nesting.
func (h lineHandler) WithGroup(string) slog.Handler { return h }

func droppedLinesWarning(count int) []byte {
	return fmt.Appendf(nil, "W dropped %d log lines that the broker did not take in time", count)
}
