package console_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
)

var screenshots = flag.String("screenshots", "", "a `directory` for pictures of the pages: wide and light, and narrow and dark")

// A browser is a Chromium of one test's own. The test fails if a script throws, or a page breaks its Content-Security-Policy.
type browser struct {
	t    *testing.T
	ctx  context.Context
	base string
}

func newBrowser(t *testing.T, base string) *browser {
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(rig.Program(t, "chromium")),
		chromedp.StartTimeout(rig.Patience),
		chromedp.DisableGPU,
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})
	allocator, stopChromium := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	// The first call starts Chromium, which lives as long as that call's context.
	require.NoError(t, chromedp.Do(ctx))

	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.IsException() || strings.Contains(message.Text, "Content Security Policy") {
				t.Errorf("the browser says: %s", message)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		stopChromium()
		watching.Wait()
	})

	b := &browser{t: t, ctx: ctx, base: base}
	b.resize(1280, "light")
	return b
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

func (b *browser) resize(width int64, colours string) {
	run(b, chromedp.EmulateViewport(width, 800))
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colours}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	require.NoError(b.t, err)
}

// load does something that leads to another page, and waits for that.
func (b *browser) load(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	_, err := chromedp.RunResponse(ctx, action)
	require.NoError(b.t, err)
}

func (b *browser) open(path string) {
	b.t.Helper()
	b.load(chromedp.Navigate(b.base + path))
}

// follow activates the first link or button that a selector finds, and waits for the next page.
func (b *browser) follow(selector string) {
	b.t.Helper()
	b.load(chromedp.Func(func(context.Context, *chromedp.Target) error {
		run(b, chromedp.Evaluate[int](fmt.Sprintf("setTimeout(() => document.querySelector(%q).click())", selector)))
		return nil
	}))
}

// text returns what a reader sees in the elements that a selector finds, with one space between words.
func (b *browser) text(selector string) string {
	b.t.Helper()
	script := fmt.Sprintf(`Array.from(document.querySelectorAll(%q), (e) => e.innerText).join(" ")`, selector)
	return strings.Join(strings.Fields(run(b, chromedp.Evaluate[string](script))), " ")
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	return run(b, chromedp.Evaluate[int](fmt.Sprintf("document.querySelectorAll(%q).length", selector)))
}

// await waits, without loading the page again, until the text of some elements matches a pattern.
func (b *browser) await(selector, pattern string) {
	b.t.Helper()
	rig.Eventually(b.t, func(t *assert.CollectT) { assert.Regexp(t, pattern, b.text(selector)) })
}

func (b *browser) press(keys string) { run(b, chromedp.KeyEvent(keys)) }

// enter presses Enter, and waits for the next page.
func (b *browser) enter() {
	b.t.Helper()
	b.load(chromedp.KeyEvent(kb.Enter))
}

// tabTo presses Tab until the focus is on an element that a selector finds.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	const maxPresses = 100
	for range maxPresses {
		if b.count(selector+":focus") == 1 {
			return
		}
		b.press(kb.Tab)
	}
	require.FailNow(b.t, "the keyboard does not reach "+selector)
}

// inspect checks what must hold for every page, on a wide screen and on a phone.
func (b *browser) inspect(name string) {
	b.t.Helper()
	assert.Zero(b.t, b.count("#planted, main img, body script"), "%s has markup that a client wrote", name)
	assert.Equal(b.t, 1, b.count("h1"), name)
	assert.Zero(b.t, b.count(":is(input, select, textarea):not([type=hidden], [aria-label], label *)"), "%s has a field with no label", name)

	backgrounds := map[string]bool{}
	for _, screen := range []struct {
		name, colours string
		width         int64
	}{{"narrow", "dark", 360}, {"wide", "light", 1280}} {
		b.resize(screen.width, screen.colours)
		width := run(b, chromedp.Evaluate[int64]("document.documentElement.scrollWidth"))
		assert.LessOrEqual(b.t, width, screen.width, "%s scrolls sideways on a %s screen", name, screen.name)
		backgrounds[run(b, chromedp.Evaluate[string]("getComputedStyle(document.body).backgroundColor"))] = true

		if *screenshots != "" {
			picture := run(b, chromedp.FullScreenshot(100))
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.name+".png"), picture, 0o600))
		}
	}
	assert.Len(b.t, backgrounds, 2, "%s looks the same in the dark", name)
}
