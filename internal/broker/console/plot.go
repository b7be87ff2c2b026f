package console

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/monitor"
)

const (
	// A plot is drawn in a square of this side, which the style sheet stretches. pages/parts.html has the same number.
	plotSide = 100.0
	// maxTips bounds the strips of a plot that show a value under the pointer.
	maxTips = 60
	// sparkSamples is how many of the latest samples a line in a table shows.
	sparkSamples = 60
)

// A plot is a series as the template "plot" draws it. Line is "" if there are too few samples.
type plot struct {
	Title       string
	Latest, Top string
	// From and To are the times of its first and last sample, and Span is the time between.
	From, To, Span string
	Line, Area     string
	Tips           []tip
}

// A tip is a strip of a plot.
type tip struct {
	X, Width string
	Text     string
}

func newPlot(title string, s series, format func(float64) string) plot {
	now := time.Now()
	s = slices.DeleteFunc(s, func(each sample) bool { return now.Sub(each.time()) > historyLength })
	p := plot{Title: title}
	if len(s) > 0 {
		p.Latest = format(float64(s[len(s)-1].value))
	}
	if len(s) < 2 {
		return p
	}

	top := roundUp(s.peak())
	p.Top = format(top)
	p.From = s[0].clock()
	p.To = s[len(s)-1].clock()
	p.Span = monitor.Duration(s[len(s)-1].time().Sub(s[0].time()))
	p.Line = s.points(top)
	p.Area = fmt.Sprintf("0,%g %s %g,%g", plotSide, p.Line, plotSide, plotSide)

	step := (len(s) + maxTips - 1) / maxTips
	for i := 0; i < len(s); i += step {
		left := (s.x(max(i-step, 0)) + s.x(i)) / 2
		right := (s.x(i) + s.x(min(i+step, len(s)-1))) / 2
		text := format(float64(s[i].value)) + " at " + s[i].clock() + " UTC"
		p.Tips = append(p.Tips, tip{X: fmt.Sprintf("%.2f", left), Width: fmt.Sprintf("%.2f", right-left), Text: text})
	}
	return p
}

func (s sample) clock() string { return s.time().UTC().Format(time.TimeOnly) }

// sparkline returns the points of a small line for a table, or "" if there is nothing to see.
func sparkline(s series) string {
	s = s[max(0, len(s)-sparkSamples):]
	if len(s) < 2 || s.isZero() {
		return ""
	}
	return s.points(s.peak())
}

// points returns the attribute of an SVG polyline.
func (s series) points(top float64) string {
	points := make([]string, len(s))
	for i, each := range s {
		points[i] = fmt.Sprintf("%.2f,%.1f", s.x(i), plotSide*(1-float64(each.value)/top))
	}
	return strings.Join(points, " ")
}

// x returns how far from the left a sample is drawn.
func (s series) x(i int) float64 {
	span := max(1, float64(s[len(s)-1].at)-float64(s[0].at))
	return plotSide * (float64(s[i].at) - float64(s[0].at)) / span
}

// roundUp returns the top of an axis: the first of 1, 2 and 5 times a power of ten that is at least peak.
func roundUp(peak float64) float64 {
	if peak <= 1 {
		return 1
	}
	power := math.Pow(10, math.Floor(math.Log10(peak)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= peak {
			return factor * power
		}
	}
	return 10 * power
}
