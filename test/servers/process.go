// Package servers starts the real servers that the tests and the demo run
// against. Every one listens on free loopback ports and ends with its parent.
package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A Process is a running child, with its output in a file.
type Process struct {
	LogPath string
	cmd     *exec.Cmd
	ended   chan struct{}
}

// Start runs cmd with its output appended to logPath, unless cmd already sends it elsewhere.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.Stderr = log
	bind(cmd)
	if cmd.Env == nil {
		cmd.Env = Environment()
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{LogPath: logPath, cmd: cmd, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the log says why it ended
		close(p.ended)
	}()
	return p, nil
}

var outward = regexp.MustCompile(`^(AWS|AZURE|GOOGLE|GCE|CLOUDSDK|STORAGE|IDENTITY|MSI|YARDER)_|_PROXY$|^JAVA_TOOL_OPTIONS$`)

// Environment returns this process's environment without anything that could
// lead a cloud SDK to a real account, a metadata service or a proxy.
func Environment(more ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return outward.MatchString(name)
	})
	return slices.Concat(env, []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"GOOGLE_APPLICATION_CREDENTIALS=" + os.DevNull, "GCE_METADATA_HOST=127.0.0.1:1", "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential",
	}, more)
}

// Isolate gives this process the environment that Environment returns.
func Isolate() {
	env := Environment()
	os.Clearenv()
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // it was in an environment before
	}
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Ended is closed once the process has ended.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// ExitCode returns the status of a process that has ended, or -1 if a signal ended it.
func (p *Process) ExitCode() int { return p.cmd.ProcessState.ExitCode() }

// Kill ends the process with SIGKILL, and none of its children.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.ended
}

// Stop asks the process to end, and kills it if it has not within patience.
func (p *Process) Stop(patience time.Duration) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.Kill()
	}
}

// Log returns all that the process has written.
func (p *Process) Log() string {
	data, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string {
	all := strings.Split(p.Log(), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// await polls ready until it succeeds, the process ends or two minutes pass.
func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		try, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := ready(try)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-p.ended:
			return fmt.Errorf("%s ended while starting:\n%s", filepath.Base(p.cmd.Path), p.Tail(40))
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w: %w\n%s", filepath.Base(p.cmd.Path), ctx.Err(), err, p.Tail(40))
		case <-time.After(10*time.Millisecond + time.Since(started)/50):
		}
	}
}

// run runs cmd to its end, and puts its output into any error.
func run(cmd *exec.Cmd) error {
	bind(cmd)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, output)
	}
	return nil
}

// Root returns the top directory of the source tree.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic("the working directory is not in Yarder's source tree")
}

// Alive reports whether a process with this id is still running.
func Alive(pid int) bool {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return !strings.Contains(string(stat), ") Z ") // an orphan that init has yet to reap
	}
	return syscall.Kill(pid, 0) == nil
}

// Signal sends the process a signal, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }
