// Package figures gathers a benchmark's measurements, and prints their medians beside its targets.
package figures

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A Table holds measurements by figure and system.
type Table struct {
	// figures are the rows and systems are the columns, both in the order of their first measurement.
	figures []string
	systems []string
	values  map[cell][]float64
}

type cell struct{ system, figure string }

// Add records one measurement, and shows it on standard error.
func (t *Table) Add(system, figure string, value float64) {
	fmt.Fprintf(os.Stderr, "  %s: %s: %s\n", system, figure, format(value))
	if t.values == nil {
		t.values = map[cell][]float64{}
	}
	if !slices.Contains(t.figures, figure) {
		t.figures = append(t.figures, figure)
	}
	if !slices.Contains(t.systems, system) {
		t.systems = append(t.systems, system)
	}
	key := cell{system: system, figure: figure}
	t.values[key] = append(t.values[key], value)
}

// Quantile returns the value that a share q of values do not exceed, or NaN if there are none.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(values)-1)
	return (sorted[int(math.Floor(at))] + sorted[int(math.Ceil(at))]) / 2
}

func (t *Table) median(system, figure string) float64 {
	return Quantile(t.values[cell{system: system, figure: figure}], 0.5)
}

// A Target bounds the ratio of the first system's figure to another's.
type Target struct {
	Against string
	// Only one of these is set.
	AtLeast, AtMost float64
}

// judge says in words whether a ratio meets the target.
func (t Target) judge(ratio float64) string {
	switch {
	case math.IsNaN(ratio):
		return "–"
	case t.AtMost > 0:
		return fmt.Sprintf("at most %.3g of %s: %s", t.AtMost, t.Against, metOrMissed(ratio <= t.AtMost))
	default:
		return fmt.Sprintf("at least %.3g of %s: %s", t.AtLeast, t.Against, metOrMissed(ratio >= t.AtLeast))
	}
}

func metOrMissed(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// Print writes the table as Markdown. With no targets it has no ratios either.
func (t *Table) Print(out io.Writer, targets map[string]Target) {
	heads := slices.Concat([]string{"Figure"}, t.systems)
	if targets != nil {
		heads = append(heads, "Ratio", "Target")
	}
	fmt.Fprintf(out, "| %s |\n|%s\n", strings.Join(heads, " | "), strings.Repeat("---|", len(heads)))
	for _, figure := range t.figures {
		cells := []string{figure}
		for _, system := range t.systems {
			cells = append(cells, format(t.median(system, figure)))
		}
		if targets != nil {
			target := targets[figure]
			ratio := t.median(t.systems[0], figure) / t.median(target.Against, figure)
			cells = append(cells, format(ratio), target.judge(ratio))
		}
		fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
	}
}

// format gives about three significant digits.
func format(value float64) string {
	if math.IsNaN(value) {
		return "–"
	}
	magnitude := int(math.Floor(math.Log10(max(value, 1e-3))))
	decimals := max(0, min(3, 2-magnitude))
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
