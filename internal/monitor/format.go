package monitor

import (
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/yarder-project/yarder/internal/version"
)

// maxShownName is how many bytes of a name a page shows. Kafka allows a group's id 32 KiB.
const maxShownName = 300

var templateFuncs = template.FuncMap{
	"bytes":    Bytes,
	"count":    func(n any) string { return humanize.Comma(asInt64(n)) },
	"number":   Number,
	"dollars":  Dollars,
	"duration": Duration,
	"since":    func(t time.Time) string { return Duration(time.Since(t)) },
	"name":     Name,
	"now":      func() string { return time.Now().UTC().Format(time.DateTime) },
	"version":  version.String,
}

// asInt64 lets a template pass a length or a count of any width.
func asInt64(n any) int64 {
	switch n := n.(type) {
	case int:
		return int64(n)
	case int32:
		return int64(n)
	default:
		return n.(int64)
	}
}

// Bytes formats a size.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Number formats a rate or an average, with a decimal only if it is small.
func Number(n float64) string {
	if n < 10 {
		return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0")
	}
	return humanize.Comma(int64(n + 0.5))
}

// Dollars formats an amount of money. One below a dollar keeps enough decimals to show that it is not zero.
func Dollars(amount float64) string {
	switch {
	case amount > 0 && amount < 0.0001:
		return "< $0.0001"
	case amount > 0 && amount < 0.1:
		return fmt.Sprintf("$%.4f", amount)
	default:
		return "$" + humanize.FormatFloat("#,###.##", amount)
	}
}

// Duration formats a span of time in its two largest units.
func Duration(d time.Duration) string {
	seconds := int64(max(d, 0).Round(time.Second).Seconds())
	minutes := seconds / 60
	hours := minutes / 60
	switch {
	case minutes == 0:
		return fmt.Sprintf("%d s", seconds)
	case hours == 0:
		return twoUnits(minutes, "min", seconds%60, "s")
	case hours < 24:
		return twoUnits(hours, "h", minutes%60, "min")
	default:
		return twoUnits(hours/24, "d", hours%24, "h")
	}
}

func twoUnits(large int64, largeUnit string, small int64, smallUnit string) string {
	if small == 0 {
		return fmt.Sprint(large, " ", largeUnit)
	}
	return fmt.Sprint(large, " ", largeUnit, " ", small, " ", smallUnit)
}

// Name makes a name that a client chose fit to be shown: visible, on one line, and not too long.
func Name(name string) string {
	switch {
	case name == "":
		return "(empty)"
	case len(name) > maxShownName:
		return Name(strings.ToValidUTF8(name[:maxShownName], "")) + "…"
	default:
		return strings.ReplaceAll(Visible(name), "\n", `\n`)
	}
}

// Visible spells out bytes that are not UTF-8, control characters other than line feeds and tabs, and the characters
// that turn the direction of text, by which one name could pass for another.
func Visible(text string) string {
	var shown strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&shown, `\x%02x`, text[0])
		case r == '\n', r == '\t':
			shown.WriteRune(r)
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			fmt.Fprintf(&shown, `\u%04x`, r)
		default:
			shown.WriteRune(r)
		}
		text = text[size:]
	}
	return shown.String()
}
