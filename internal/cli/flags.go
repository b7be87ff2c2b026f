package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A size is a flag for a number of bytes, such as 64MiB.
type size struct {
	value       *int64
	least, most int64
}

var (
	// The groups of sizeForm are the number, the unit's letter, and the "i" of a binary unit.
	sizeForm  = regexp.MustCompile(`^(\d+) ?(?i:([KMGT])(I?)B?|B?)$`)
	sizeUnits = []string{"", "K", "M", "G", "T"}
)

func sizeFlag(flags *pflag.FlagSet, into *int64, name string, fallback, least, most int64, usage string) {
	*into = fallback
	flags.Var(size{value: into, least: least, most: most}, name, usage)
}

func (s size) Type() string { return "size" }

func (s size) String() string { return formatSize(*s.value) }

// formatSize uses the largest binary unit that divides n.
func formatSize(n int64) string {
	unit := 0
	for n != 0 && n%1024 == 0 && unit < len(sizeUnits)-1 {
		n /= 1024
		unit++
	}
	if unit == 0 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%d%siB", n, sizeUnits[unit])
}

func (s size) Set(text string) error {
	match := sizeForm.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return errors.New("it is not a size such as 1048576, 64MiB or 2GB")
	}

	base := 1000.0
	if match[3] != "" {
		base = 1024
	}
	exponent := slices.Index(sizeUnits, strings.ToUpper(match[2]))
	// A float cannot wrap around, so a number that is too large fails the check of the range.
	n, _ := strconv.ParseFloat(match[1], 64)
	n *= math.Pow(base, float64(exponent))
	if n < float64(s.least) || n > float64(s.most) {
		return fmt.Errorf("it must be from %s to %s", formatSize(s.least), formatSize(s.most))
	}
	*s.value = int64(n)
	return nil
}

// A span is a flag for a duration that has a least value, and may be given in days.
type span struct {
	value *time.Duration
	least time.Duration
}

const day = 24 * time.Hour

func spanFlag(flags *pflag.FlagSet, into *time.Duration, name string, fallback, least time.Duration, usage string) {
	*into = fallback
	flags.Var(span{value: into, least: least}, name, usage)
}

func (s span) Type() string { return "time" }

func (s span) String() string {
	if *s.value > 0 && *s.value%day == 0 {
		return fmt.Sprint(int64(*s.value/day), "d")
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(s.value.String())
}

func (s span) Set(text string) error {
	d, err := parseDuration(text)
	if err != nil {
		return errors.New("it is not a time such as 500ms, 90s, 1h or 7d")
	}
	if d < s.least {
		return fmt.Errorf("it must be at least %s", s.least)
	}
	*s.value = d
	return nil
}

// parseDuration is time.ParseDuration that also takes a whole number of days, such as 7d.
func parseDuration(text string) (time.Duration, error) {
	digits, inDays := strings.CutSuffix(text, "d")
	if !inDays {
		return time.ParseDuration(text)
	}
	days, err := strconv.ParseUint(digits, 10, 16)
	return time.Duration(days) * day, err
}

// A choice is a flag that takes one of a few words. The first is its default.
type choice struct {
	value *string
	words []string
}

func choiceFlag(flags *pflag.FlagSet, name, usage string, words ...string) *string {
	value := new(string)
	choiceVar(flags, value, name, usage, words...)
	return value
}

func choiceVar(flags *pflag.FlagSet, into *string, name, usage string, words ...string) {
	*into = words[0]
	flags.Var(choice{value: into, words: words}, name, usage)
}

func (c choice) Type() string   { return strings.Join(c.words, "|") }
func (c choice) String() string { return *c.value }

func (c choice) Set(text string) error {
	*c.value = strings.ToLower(text)
	if !slices.Contains(c.words, *c.value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.words, ", "))
	}
	return nil
}

// completeChoices has a shell offer the words of each choice.
func completeChoices(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if c, ok := f.Value.(choice); ok {
			words := cobra.FixedCompletions(c.words, cobra.ShellCompDirectiveNoFileComp)
			// This fails only for a flag that is unknown or is registered twice.
			_ = cmd.RegisterFlagCompletionFunc(f.Name, words)
		}
	})
	for _, child := range cmd.Commands() {
		completeChoices(child)
	}
}

// An instant is a flag for a point in time: a date, a date and a time, Unix milliseconds, or how long ago it was.
type instant struct{ time.Time }

func (*instant) Type() string     { return "time" }
func (i *instant) String() string { return strings.TrimPrefix(timeText(i.Time), "-") }

func (i *instant) Set(text string) error {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			i.Time = t
			return nil
		}
	}
	if millis, err := strconv.ParseUint(text, 10, 62); err == nil {
		i.Time = time.UnixMilli(int64(millis))
		return nil
	}
	if ago, err := parseDuration(text); err == nil && ago >= 0 {
		i.Time = time.Now().Add(-ago)
		return nil
	}
	return errors.New("it is not a time such as 2026-03-01T09:00:00Z, 2026-03-01, 1772355600000 or 2h")
}

// useStringMethod logs a value by its String method if it has one, so that JSON too shows a duration as "1.5s".
// Times keep the handler's own format.
func useStringMethod(_ []string, attr slog.Attr) slog.Attr {
	if stringer, ok := attr.Value.Any().(fmt.Stringer); ok && attr.Value.Kind() != slog.KindTime {
		attr.Value = slog.StringValue(stringer.String())
	}
	return attr
}

// logFlags adds the flags for logging. It returns a function that makes the logger once they have been parsed.
func logFlags(flags *pflag.FlagSet) func(io.Writer) *slog.Logger {
	format := choiceFlag(flags, "log-format", "the form of log lines", "text", "json")
	name := choiceFlag(flags, "log-level", "the least level that is logged", "info", "debug", "warn", "error")
	return func(out io.Writer) *slog.Logger { return newLogger(out, *format, *name) }
}

func newLogger(out io.Writer, format, levelName string) *slog.Logger {
	var level slog.Level
	// This fails only for a name that the flag has refused, and the level is then info.
	_ = level.UnmarshalText([]byte(levelName))
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: useStringMethod}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
