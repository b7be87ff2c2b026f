package servers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Yarder is a `yarder serve` that keeps its ports and its directory across restarts.
type Yarder struct {
	*Process
	// Address is where it serves Kafka's protocol.
	Address string
	// HTTP is the address of its status page, metrics and health checks.
	HTTP string
	// Dir holds its data directory and its log.
	Dir string
	// Flags are added to the command line at each start.
	Flags []string
	// Wrapper is a command to run it under, if any.
	Wrapper []string
	// Binary is the program to run in place of the one in dist/, if any.
	Binary string
	// ListensByConfig leaves --listen off the command line, so that a settings file can say it.
	ListensByConfig bool
}

// NewYarder describes a broker, and starts nothing.
func NewYarder(dir string, flags ...string) *Yarder {
	return &Yarder{Address: loopback(FreePort()), HTTP: loopback(FreePort()), Dir: dir, Flags: flags}
}

// YarderCommand returns a command that runs dist/yarder with the credentials of the S3 servers here.
func YarderCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(Root(), "dist", "yarder"), args...)
	cmd.Env = Environment("AWS_ACCESS_KEY_ID="+AccessKey, "AWS_SECRET_ACCESS_KEY="+SecretKey)
	return cmd
}

// DataDir returns the broker's --data.
func (y *Yarder) DataDir() string { return filepath.Join(y.Dir, "data") }

// Launch starts the process, and does not wait.
func (y *Yarder) Launch() (err error) {
	args := []string{"serve", "--http", y.HTTP, "--data", y.DataDir()}
	if !y.ListensByConfig {
		args = append(args, "--listen", y.Address)
	}
	cmd := YarderCommand(append(args, y.Flags...)...)
	if y.Binary != "" {
		cmd.Path = y.Binary
		cmd.Args[0] = y.Binary
	}
	if len(y.Wrapper) > 0 {
		env := cmd.Env
		cmd = exec.Command(y.Wrapper[0], slices.Concat(y.Wrapper[1:], cmd.Args)...)
		cmd.Env = env
	}
	y.Process, err = Start(cmd, filepath.Join(y.Dir, "yarder.log"))
	return err
}

// Start starts the process, and waits until it is ready.
func (y *Yarder) Start(ctx context.Context) error {
	if err := y.Launch(); err != nil {
		return err
	}
	return y.AwaitReady(ctx)
}

// AwaitReady waits until /readyz answers 200.
func (y *Yarder) AwaitReady(ctx context.Context) error {
	return y.await(ctx, func(ctx context.Context) error {
		status, body, err := Get(ctx, y.HTTP, "/readyz")
		if err != nil {
			return err
		}
		if status != http.StatusOK {
			return fmt.Errorf("%d %s", status, body)
		}
		return nil
	})
}

// Get fetches a page from a local listener.
func Get(ctx context.Context, address, path string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return 0, "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// Metric returns the sum of the series at a listener's /metrics that match a pattern, such as `name\{op="put".*`.
func Metric(ctx context.Context, address, pattern string) (sum float64, err error) {
	_, body, err := Get(ctx, address, "/metrics")
	series := regexp.MustCompile(`(?m)^(?:` + pattern + `) (\S+)$`)
	for _, match := range series.FindAllStringSubmatch(body, -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		sum += value
	}
	return sum, err
}

// StoreURL returns the URL of a prefix in the bucket, reached at endpoint.
func (b *Bucket) StoreURL(endpoint, prefix string) string {
	query := url.Values{"endpoint": {endpoint}, "path-style": {"true"}}
	return "s3://" + b.Name + "/" + prefix + "?" + query.Encode()
}
