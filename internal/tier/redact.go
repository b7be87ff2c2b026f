package tier

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/yarder-project/yarder/internal/tier/settings"
)

const (
	// maxText is the size in bytes of the longest log line or error message. It has room for a panic's stack.
	maxText = 16 << 10

	// minSecretLength is the length of the shortest secret that is redacted.
	// A shorter one would match ordinary words, and their redaction would give it away.
	minSecretLength = 8

	// topicFolder matches what follows the key prefix in an object's key: a topic's name, a hyphen and its id.
	topicFolder = `([\w.+-]+-[\w-]{22}\b|[\w.+/-]+-[\w-]{22}/)`
)

// A redactor takes secrets, and the key prefix if it is to be masked, out of text. Its zero value takes nothing out.
type redactor struct {
	secrets []string
	prefix  *regexp.Regexp
}

func newRedactor(s *settings.Settings) redactor {
	var r redactor
	for _, secret := range s.Secrets {
		if len(secret) >= minSecretLength {
			r.secrets = append(r.secrets, secret)
		}
	}
	if s.MaskKeyPrefix && s.KeyPrefix != "" {
		r.prefix = regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(s.KeyPrefix, "")) + topicFolder)
	}
	return r
}

// redact also makes text one printable line, so that a message from the store cannot pose as a log line of the daemon's.
func (r redactor) redact(text string) string {
	for _, secret := range r.secrets {
		text = strings.ReplaceAll(text, secret, "<secret>")
	}
	if r.prefix != nil {
		text = r.prefix.ReplaceAllString(text, "<prefix>/$1")
	}

	text = text[:min(len(text), maxText)]
	text = strings.ReplaceAll(text, "\n", "; ")
	return strings.Map(func(char rune) rune {
		if !unicode.IsPrint(char) {
			return ' '
		}
		return char
	}, text)
}
