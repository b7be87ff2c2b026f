package cli

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-isatty"
)

const (
	progressInterval = 250 * time.Millisecond
	outputBufferSize = 64 << 10
	// eraseToEndOfLine is a terminal's control sequence.
	eraseToEndOfLine = "\x1b[K"
)

// A console is a command's output. On a terminal it keeps a line of progress out of the way of the rest.
type console struct {
	*bufio.Writer // to standard output
	stderr        io.Writer

	mu      sync.Mutex
	showing bool // A line of progress is on the screen.
	hidden  bool // No more progress is shown, since results have begun to appear on the same screen or the command has ended.
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func newConsole(stdout, stderr io.Writer) *console {
	c := &console{stderr: stderr}
	onScreen := isTerminal(stdout)
	write := func(p []byte) (int, error) {
		if onScreen {
			c.hideProgress()
		}
		return stdout.Write(p)
	}
	c.Writer = bufio.NewWriterSize(writerFunc(write), outputBufferSize)
	return c
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// eraseProgress removes the line of progress until it is next drawn.
func (c *console) eraseProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.showing {
		fmt.Fprint(c.stderr, "\r"+eraseToEndOfLine)
	}
	c.showing = false
}

// hideProgress removes the line of progress for good.
func (c *console) hideProgress() {
	c.mu.Lock()
	c.hidden = true
	c.mu.Unlock()
	c.eraseProgress()
}

func (c *console) drawProgress(progress fmt.Stringer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hidden {
		c.showing = true
		fmt.Fprint(c.stderr, "\r", progress, eraseToEndOfLine)
	}
}

// showProgress keeps progress on the screen until stop is called.
func (c *console) showProgress(progress fmt.Stringer) (stop func()) {
	if !isTerminal(c.stderr) {
		return func() {}
	}
	ticker := time.NewTicker(progressInterval)
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				c.drawProgress(progress)
			}
		}
	}()
	return func() {
		ticker.Stop()
		close(done)
		c.hideProgress()
	}
}

// log returns a logger of warnings, for people.
func (c *console) log() *slog.Logger {
	write := func(p []byte) (int, error) {
		c.eraseProgress()
		return c.stderr.Write(p)
	}
	dropTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(writerFunc(write), &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: dropTime}))
}

// remark prints a line beside the result, on standard error.
func (c *console) remark(format string, args ...any) {
	_ = c.Flush() // The writer keeps its error for the last Flush.
	c.eraseProgress()
	fmt.Fprintf(c.stderr, "yarder: "+format+"\n", quoteUnprintable(args)...)
}

func (c *console) printf(format string, args ...any) {
	fmt.Fprintf(c, format, quoteUnprintable(args)...)
}

// table prints rows under headings that are separated by commas.
func (c *console) table(headings string, rows [][]any) {
	w := tabwriter.NewWriter(c, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(headings, ",", "\t"))
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range quoteUnprintable(row) {
			cells[i] = fmt.Sprint(cell)
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	_ = w.Flush() // The console keeps its error for the last Flush.
}

// quoteUnprintable quotes the strings that have control characters, so that text from a store or a key cannot steer a terminal.
func quoteUnprintable(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (!utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl)) {
			args[i] = strconv.Quote(text)
		}
	}
	return args
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func timeText(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

// counted returns a number with its noun.
func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
