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
	figures, systems []string
	values           map[[2]string][]float64
}

// Add records one measurement, and shows it on standard error.
func (t *Table) Add(system, figure string, value float64) {
	fmt.Fprintf(os.Stderr, "  %s: %s: %s\n", system, figure, format(value))
	if t.values == nil {
		t.values = map[[2]string][]float64{}
	}
	if !slices.Contains(t.figures, figure) {
		t.figures = append(t.figures, figure)
	}
	if !slices.Contains(t.systems, system) {
		t.systems = append(t.systems, system)
	}
	t.values[[2]string{system, figure}] = append(t.values[[2]string{system, figure}], value)
}

// Quantile returns the value that a share q of values do not exceed, or NaN if there are none.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted, at := slices.Sorted(slices.Values(values)), q*float64(len(values)-1)
	return (sorted[int(math.Floor(at))] + sorted[int(math.Ceil(at))]) / 2
}

func (t *Table) median(system, figure string) float64 {
	return Quantile(t.values[[2]string{system, figure}], 0.5)
}

// A Target bounds the ratio of the first system's figure to another's.
type Target struct {
	Against         string
	AtLeast, AtMost float64 // one of them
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
		if targets == nil {
			fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
			continue
		}
		target := targets[figure]
		ratio := t.median(t.systems[0], figure) / t.median(target.Against, figure)
		var verdict string
		if met := map[bool]string{true: "met", false: "**missed**"}; math.IsNaN(ratio) {
			verdict = "–"
		} else if target.AtMost > 0 {
			verdict = fmt.Sprintf("at most %.3g of %s: %s", target.AtMost, target.Against, met[ratio <= target.AtMost])
		} else {
			verdict = fmt.Sprintf("at least %.3g of %s: %s", target.AtLeast, target.Against, met[ratio >= target.AtLeast])
		}
		fmt.Fprintf(out, "| %s | %s | %s |\n", strings.Join(cells, " | "), format(ratio), verdict)
	}
}

// format gives about three significant digits.
func format(value float64) string {
	if math.IsNaN(value) {
		return "–"
	}
	return strconv.FormatFloat(value, 'f', max(0, min(3, 2-int(math.Floor(math.Log10(max(value, 1e-3)))))), 64)
}
