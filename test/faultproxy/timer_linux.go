package faultproxy

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// exactTimer sleeps on a timerfd. An idle Go program rounds time.Sleep up to a millisecond, which is all of the delay
// that a database in the same region has.
type exactTimer struct {
	fd   int
	file *os.File
}

func newExactTimer() *exactTimer {
	fd := must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	return &exactTimer{fd: fd, file: os.NewFile(uintptr(fd), "timerfd")}
}

func (t *exactTimer) sleepUntil(due time.Time) {
	left := time.Until(due)
	if left <= 0 {
		return
	}
	err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(left.Nanoseconds())}, nil)
	if err != nil {
		panic(err)
	}
	var expirations [8]byte
	must(t.file.Read(expirations[:]))
}

func (t *exactTimer) close() { _ = t.file.Close() }
