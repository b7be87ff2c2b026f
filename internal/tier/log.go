package tier

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/yarder-project/yarder/internal/tier/settings"
)

// maxText bounds a log line or an error message. It has room for a panic's stack.
const maxText = 16 << 10

// A censor takes secrets, and the key prefix if it is to be masked, out of text
// that is bound for the broker's log. Its zero value takes nothing out.
type censor struct {
	secrets []string
	prefix  *regexp.Regexp
}

func newCensor(s *settings.Settings) censor {
	var c censor
	for _, secret := range s.Secrets {
		if len(secret) >= 8 { // a shorter one would match ordinary words, and so give itself away
			c.secrets = append(c.secrets, secret)
		}
	}
	if s.MaskKeyPrefix && s.KeyPrefix != "" {
		c.prefix = regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(s.KeyPrefix, "")) + `([\w.+-]+-[\w-]{22}\b|[\w.+/-]+-[\w-]{22}/)`)
	}
	return c
}

// clean also makes text one line, so that a store's words cannot pose as a line of ours.
func (c censor) clean(text string) string {
	for _, secret := range c.secrets {
		text = strings.ReplaceAll(text, secret, "<secret>")
	}
	if c.prefix != nil {
		text = c.prefix.ReplaceAllString(text, "<prefix>/$1")
	}
	text = strings.ReplaceAll(text[:min(len(text), maxText)], "\n", "; ")
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// A lineHandler turns each record into the line that the plugin passes to SLF4J.
type lineHandler struct {
	emit   func(line []byte)
	censor censor
	debug  bool
	attrs  []slog.Attr
}

func (h lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return h.debug || level >= slog.LevelInfo
}

func (h lineHandler) Handle(_ context.Context, r slog.Record) error {
	line := fmt.Appendf(nil, "%c %s", r.Level.String()[0], h.censor.clean(r.Message))
	var keys []string
	add := func(a slog.Attr) bool {
		if !slices.Contains(keys, a.Key) {
			value := h.censor.clean(a.Value.Resolve().String())
			if value == "" || strings.ContainsAny(value, ` "`) {
				value = strconv.Quote(value)
			}
			line, keys = fmt.Appendf(line, " %s=%s", a.Key, value), append(keys, a.Key)
		}
		return true
	}
	r.Attrs(add)
	for _, a := range h.attrs {
		add(a)
	}
	h.emit(line)
	return nil
}

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

// WithGroup keeps the line flat.
func (h lineHandler) WithGroup(string) slog.Handler { return h }

func lostLines(count int) []byte {
	return fmt.Appendf(nil, "W dropped %d log lines that the broker did not take in time", count)
}
