// Package servers starts the real servers that the tests, the benchmarks and the demo run against: Yarder, Kafka,
// PostgreSQL and several object stores. Tests usually get them through the package rig, which also stops them.
//
// Every server listens on free loopback ports, and on Linux it is killed if its parent dies. Environment keeps
// the cloud SDKs in those servers from finding a real account.
package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
		// ExitCode and the log say why it ended.
		_ = cmd.Wait()
		close(p.ended)
	}()
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Ended is closed once the process has ended.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// ExitCode returns the status of a process that has ended, or -1 if a signal ended it.
func (p *Process) ExitCode() int { return p.cmd.ProcessState.ExitCode() }

// Signal sends the process a signal, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process with SIGKILL, and waits until it has ended. Its children are not signalled.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.ended
}

// Stop asks the process to end, and kills it if it has not within patience.
func (p *Process) Stop(patience time.Duration) {
	p.Signal(syscall.SIGTERM)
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

const (
	startTimeout = 2 * time.Minute
	probeTimeout = 5 * time.Second
)

// await polls ready until it succeeds, the process ends or startTimeout passes.
func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		err := ready(probeCtx)
		cancel()
		if err == nil {
			return nil
		}

		// The pause grows, so that a quick server is noticed soon and a slow one is left the processor.
		pause := 10*time.Millisecond + time.Since(started)/50
		select {
		case <-p.ended:
			return fmt.Errorf("%s ended while starting:\n%s", filepath.Base(p.cmd.Path), p.Tail(40))
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w: %w\n%s", filepath.Base(p.cmd.Path), ctx.Err(), err, p.Tail(40))
		case <-time.After(pause):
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
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		dir = filepath.Dir(dir)
	}
	panic("the working directory is not in Yarder's source tree")
}

// Alive reports whether a process with this id is still running.
func Alive(pid int) bool {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		// The state Z is that of a process which has ended, and which init has yet to reap.
		return !strings.Contains(string(stat), ") Z ")
	}
	return syscall.Kill(pid, 0) == nil
}
