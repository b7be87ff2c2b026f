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
	completionTime = 3 * time.Second
	progressEvery  = 250 * time.Millisecond
)

// A console is a command's output. On a terminal it keeps a line of progress out of the way of the rest.
type console struct {
	*bufio.Writer // to standard output
	stderr        io.Writer

	mu      sync.Mutex
	showing bool
	hidden  bool // results have begun to appear on the same screen
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func newConsole(stdout, stderr io.Writer) *console {
	c, onScreen := &console{stderr: stderr}, isTerminal(stdout)
	c.Writer = bufio.NewWriterSize(writerFunc(func(p []byte) (int, error) {
		if onScreen {
			c.clear(true)
		}
		return stdout.Write(p)
	}), 64<<10)
	return c
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

func (c *console) clear(forGood bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hidden = c.hidden || forGood; c.showing {
		fmt.Fprint(c.stderr, "\r\x1b[K")
	}
	c.showing = false
}

// show keeps progress on the screen until stop is called.
func (c *console) show(progress fmt.Stringer) (stop func()) {
	if !isTerminal(c.stderr) {
		return func() {}
	}
	ticker, done := time.NewTicker(progressEvery), make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			c.mu.Lock()
			if c.showing = !c.hidden; c.showing {
				fmt.Fprint(c.stderr, "\r", progress, "\x1b[K")
			}
			c.mu.Unlock()
		}
	}()
	return func() {
		ticker.Stop()
		close(done)
		c.clear(true)
	}
}

// log returns a logger of warnings, for people.
func (c *console) log() *slog.Logger {
	return slog.New(slog.NewTextHandler(writerFunc(func(p []byte) (int, error) {
		c.clear(false)
		return c.stderr.Write(p)
	}), &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

// remark says something beside the result.
func (c *console) remark(format string, args ...any) {
	_ = c.Flush() // its error stays for the last Flush
	c.clear(false)
	fmt.Fprintf(c.stderr, "yarder: "+format+"\n", tame(args)...)
}

func (c *console) printf(format string, args ...any) { fmt.Fprintf(c, format, tame(args)...) }

// table prints rows under headings that are apart by commas.
func (c *console) table(headings string, rows [][]any) {
	w := tabwriter.NewWriter(c, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(headings, ",", "\t"))
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range tame(row) {
			cells[i] = fmt.Sprint(cell)
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	_ = w.Flush() // its error stays for the last Flush
}

// tame keeps the words of a store or a key from steering a terminal.
func tame(args []any) []any {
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
	return fmt.Sprint(n, " ", noun, map[bool]string{true: "s"}[n != 1])
}
