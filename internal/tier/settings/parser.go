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

// A parser reads values as Kafka does, and gathers every mistake so that one
// start-up reports them all. A key is known once it has been asked for.
type parser struct {
	values   map[string]string
	known    map[string]bool
	mistakes []error
	guest    bool // it is not the plugin that asks
	*Settings
}

func (p *parser) refuse(key, format string, args ...any) {
	p.mistakes = append(p.mistakes, fmt.Errorf("%s%s: %s", Prefix, key, fmt.Sprintf(format, args...)))
}

func (p *parser) warn(key, format string, args ...any) {
	p.Warnings = append(p.Warnings, Prefix+key+": "+fmt.Sprintf(format, args...))
}

// note says, of each of keys that is set, why it has no effect.
func (p *parser) note(reason string, keys ...string) {
	for _, key := range keys {
		if _, set := p.lookup(key); set {
			p.Notes = append(p.Notes, Prefix+key+" has no effect: "+reason)
		}
	}
}

func trim(text string) string { return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' }) }

func (p *parser) lookup(key string) (value string, set bool) {
	p.known[key] = true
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
	if _, set := p.lookup(key); !set {
		p.refuse(key, "must be set")
	}
	return p.text(key)
}

func (p *parser) boolean(key string, fallback bool) bool {
	switch value, set := p.lookup(key); {
	case !set:
	case strings.EqualFold(value, "true"):
		return true
	case strings.EqualFold(value, "false"):
		return false
	default:
		p.refuse(key, "%q is neither true nor false", value)
	}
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

// longestMillis is a century, which stands for any longer time and overflows nothing.
const longestMillis = 100 * 365 * 24 * 3600 * 1000

func (p *parser) millis(key string, fallback time.Duration) time.Duration {
	return time.Duration(min(p.number(key, fallback.Milliseconds(), 1, math.MaxInt64), longestMillis)) * time.Millisecond
}

func (p *parser) list(key string) []string {
	value, _ := p.lookup(key)
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		if item = trim(item); item != "" {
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

// warnOfUnknown never repeats a value, since a misspelt key may hold a secret.
func (p *parser) warnOfUnknown() {
	known := slices.Sorted(maps.Keys(p.known))
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		if p.known[key] {
			continue
		}
		clipped := key[:min(len(key), 200)]
		nearest := slices.MinFunc(known, func(a, b string) int { return distance(clipped, a) - distance(clipped, b) })
		p.warn(clipped, "unknown, so it is ignored; the nearest setting is %s%s", Prefix, nearest)
	}
}

// distance counts a key with a missing or an extra prefix, such as "storage.", as very near.
func distance(a, b string) int {
	d := 4 * levenshtein.ComputeDistance(a, b)
	if strings.HasSuffix(a, "."+b) || strings.HasSuffix(b, "."+a) {
		return min(d, 1+d/40)
	}
	return d
}
