package settings

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

// Prefix is what Kafka strips from each key before it passes the settings on.
const Prefix = "rsm.config."

// A parser fills in Settings. It reads values as Kafka does, and gathers every mistake so that one start-up reports them all.
//
// There is no list of valid keys. A key becomes known when the parser looks it up, and any other is warned of at the end.
// A method that reads a value records a mistake and returns a default if the value is wrong, so that its caller can go on.
type parser struct {
	*Settings
	values   map[string]string
	known    map[string]bool
	mistakes []error
	// forTool says that a command is reading a broker's settings. It needs neither every key pair nor to write to the store.
	forTool bool
}

func newParser(values map[string]string) *parser {
	return &parser{Settings: &Settings{}, values: values, known: map[string]bool{}}
}

// refuse records a mistake, which will stop start-up.
func (p *parser) refuse(key, format string, args ...any) {
	p.mistakes = append(p.mistakes, fmt.Errorf("%s%s: %s", Prefix, key, fmt.Sprintf(format, args...)))
}

func (p *parser) warn(key, format string, args ...any) {
	p.Warnings = append(p.Warnings, Prefix+key+": "+fmt.Sprintf(format, args...))
}

// exclude refuses each of others that is set, if key is.
func (p *parser) exclude(key string, others ...string) {
	for _, other := range others {
		if p.has(key) && p.has(other) {
			p.refuse(other, "cannot be set together with %s%s", Prefix, key)
		}
	}
}

// noteNoEffect says, of each of keys that is set, why it has no effect.
func (p *parser) noteNoEffect(reason string, keys ...string) {
	for _, key := range keys {
		if p.has(key) {
			p.Notes = append(p.Notes, Prefix+key+" has no effect: "+reason)
		}
	}
}

// trim removes spaces and control characters from both ends, as Java's String.trim does.
func trim(text string) string { return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' }) }

func (p *parser) markKnown(key string) { p.known[key] = true }

func (p *parser) lookup(key string) (value string, set bool) {
	p.markKnown(key)
	value, set = p.values[key]
	return trim(value), set
}

func (p *parser) has(key string) bool {
	_, set := p.lookup(key)
	return set
}

// secret returns a value that must never reach a log.
func (p *parser) secret(key string) string {
	value := p.text(key)
	if value != "" {
		p.Secrets = append(p.Secrets, value)
	}
	return value
}

// text returns a value that must not be empty if it is set.
func (p *parser) text(key string) string {
	value, set := p.lookup(key)
	if set && value == "" {
		p.refuse(key, "must not be empty")
	}
	return value
}

func (p *parser) required(key string) string {
	if !p.has(key) {
		p.refuse(key, "must be set")
	}
	return p.text(key)
}

func (p *parser) boolean(key string, fallback bool) bool {
	value, set := p.lookup(key)
	switch {
	case !set:
		return fallback
	case strings.EqualFold(value, "true"):
		return true
	case strings.EqualFold(value, "false"):
		return false
	}
	p.refuse(key, "%q is neither true nor false", value)
	return fallback
}

func (p *parser) number(key string, fallback, least, most int64) int64 {
	value, set := p.lookup(key)
	if !set {
		return fallback
	}
	n, err := strconv.ParseInt(value, 10, 64)
	switch {
	case err == nil && least <= n && n <= most:
		return n
	case most == math.MaxInt64:
		p.refuse(key, "%q is not a whole number of at least %d", value, least)
	default:
		p.refuse(key, "%q is not a whole number from %d to %d", value, least, most)
	}
	return fallback
}

// longestMillis is a century. It stands for any longer time, which could overflow a time.Duration.
const longestMillis = 100 * 365 * 24 * 3600 * 1000

func (p *parser) millis(key string, fallback time.Duration) time.Duration {
	millis := p.number(key, fallback.Milliseconds(), 1, math.MaxInt64)
	return time.Duration(min(millis, longestMillis)) * time.Millisecond
}

func (p *parser) list(key string) []string {
	value, _ := p.lookup(key)
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		item = trim(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// oneOf returns the choice that value names, in any case.
func (p *parser) oneOf(key, value string, choices ...string) (string, bool) {
	for _, choice := range choices {
		if strings.EqualFold(value, choice) {
			return choice, true
		}
	}
	p.refuse(key, "%q is not one of %s", value, strings.Join(choices, ", "))
	return "", false
}

// maxKeyLength is how much of an unknown key is compared and logged.
const maxKeyLength = 200

// warnOfUnknownKeys never repeats a value, since a misspelt key may hold a secret.
func (p *parser) warnOfUnknownKeys() {
	known := slices.Sorted(maps.Keys(p.known))
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		if p.known[key] {
			continue
		}
		clipped := key[:min(len(key), maxKeyLength)]
		nearest := slices.MinFunc(known, func(a, b string) int { return distance(clipped, a) - distance(clipped, b) })
		p.warn(clipped, "unknown, so it is ignored; the nearest setting is %s%s", Prefix, nearest)
	}
}

// distance measures how unlike two keys are, in quarters of an edit. If one is the other with a missing or an extra prefix,
// such as "storage.", each character counts for only a tenth of such a quarter.
func distance(a, b string) int {
	edits := levenshtein.ComputeDistance(a, b)
	if strings.HasSuffix(a, "."+b) || strings.HasSuffix(b, "."+a) {
		return min(4*edits, 1+edits/10)
	}
	return 4 * edits
}
