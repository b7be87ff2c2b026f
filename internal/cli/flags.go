package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// fromEnvironment gives each flag that was not set the value of YARDER_ITS_NAME.
func fromEnvironment(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		name := "YARDER_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value, ok := os.LookupEnv(name); ok && !f.Changed && f.Name != "help" && (value != "" || f.Name == "http") {
			if wrong := cmd.Flags().Set(f.Name, value); wrong != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, wrong))
			}
		}
	})
	return err
}

// A size is a flag for a number of bytes, such as 64MiB.
type size struct {
	value       *int64
	least, most int64
}

var (
	sizeForm  = regexp.MustCompile(`^(\d+) ?(?i:([KMGT])(I?)B?|B?)$`)
	sizeUnits = []string{"", "K", "M", "G", "T"}
)

func sizeFlag(flags *pflag.FlagSet, into *int64, name string, fallback, least, most int64, usage string) {
	*into = fallback
	flags.Var(size{into, least, most}, name, usage)
}

func (s size) Type() string { return "size" }

func (s size) String() string { return formatSize(*s.value) }

func formatSize(n int64) string {
	unit := 0
	for ; n != 0 && n%1024 == 0 && unit < len(sizeUnits)-1; unit++ {
		n /= 1024
	}
	return strings.TrimSuffix(fmt.Sprint(n, sizeUnits[unit], "iB"), map[bool]string{true: "iB"}[unit == 0])
}

func (s size) Set(text string) error {
	match := sizeForm.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return errors.New("it is not a size such as 1048576, 64MiB or 2GB")
	}
	n, _ := strconv.ParseFloat(match[1], 64)
	n *= math.Pow(map[bool]float64{true: 1000, false: 1024}[match[3] == ""], float64(slices.Index(sizeUnits, strings.ToUpper(match[2]))))
	if n < float64(s.least) || n > float64(s.most) {
		return fmt.Errorf("it must be from %s to %s", formatSize(s.least), formatSize(s.most))
	}
	*s.value = int64(n)
	return nil
}

// A span is a flag for a time that has a least value, and may be given in days.
type span struct {
	value *time.Duration
	least time.Duration
}

const day = 24 * time.Hour

func spanFlag(flags *pflag.FlagSet, into *time.Duration, name string, fallback, least time.Duration, usage string) {
	*into = fallback
	flags.Var(span{into, least}, name, usage)
}

func (s span) Type() string { return "time" }

func (s span) String() string {
	if *s.value > 0 && *s.value%day == 0 {
		return fmt.Sprint(int64(*s.value/day), "d")
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(s.value.String())
}

func (s span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, inDays := strings.CutSuffix(text, "d"); inDays {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		d = time.Duration(n) * day
	}
	if err != nil {
		return errors.New("it is not a time such as 500ms, 90s, 1h or 7d")
	} else if d < s.least {
		return fmt.Errorf("it must be at least %s", s.least)
	}
	*s.value = d
	return nil
}

// A choice is a flag that takes one of a few words. The first is its default.
type choice struct {
	value *string
	words []string
}

func choiceFlag(flags *pflag.FlagSet, name, usage string, words ...string) *string {
	c := choice{new(words[0]), words}
	flags.Var(c, name, usage)
	return c.value
}

func (c choice) Type() string   { return strings.Join(c.words, "|") }
func (c choice) String() string { return *c.value }

func (c choice) Set(text string) error {
	if *c.value = strings.ToLower(text); !slices.Contains(c.words, *c.value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.words, ", "))
	}
	return nil
}

// completeChoices has a shell offer the words of each choice.
func completeChoices(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if c, ok := f.Value.(choice); ok {
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(c.words, cobra.ShellCompDirectiveNoFileComp)) // each is registered once
		}
	})
}

// An instant is a flag for a point in time.
type instant struct{ time.Time }

func (*instant) Type() string     { return "time" }
func (i *instant) String() string { return strings.TrimPrefix(timeText(i.Time), "-") }

func (i *instant) Set(text string) (err error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if i.Time, err = time.Parse(layout, text); err == nil {
			return nil
		}
	}
	var ago time.Duration
	if millis, err := strconv.ParseUint(text, 10, 62); err == nil {
		i.Time = time.UnixMilli(int64(millis))
	} else if (span{value: &ago}).Set(text) == nil {
		i.Time = time.Now().Add(-ago)
	} else {
		return errors.New("it is not a time such as 2026-03-01T09:00:00Z, 2026-03-01, 1772355600000 or 2h")
	}
	return nil
}

// logFlags adds the flags of a log, and returns what makes one from them.
func logFlags(flags *pflag.FlagSet) func(io.Writer) *slog.Logger {
	format := choiceFlag(flags, "log-format", "the form of log lines", "text", "json")
	name := choiceFlag(flags, "log-level", "the least level that is logged", "info", "debug", "warn", "error")
	return func(out io.Writer) *slog.Logger {
		var level slog.Level
		_ = level.UnmarshalText([]byte(*name)) // it is one of the choices
		options := &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if text, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime { // so that JSON has "1.5s" too
				a.Value = slog.StringValue(text.String())
			}
			return a
		}}
		if *format == "json" {
			return slog.New(slog.NewJSONHandler(out, options))
		}
		return slog.New(slog.NewTextHandler(out, options))
	}
}
