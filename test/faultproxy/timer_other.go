//go:build !linux

package faultproxy

import "time"

// exactTimer is only as exact as time.Sleep on this system.
type exactTimer struct{}

func newExactTimer() *exactTimer { return &exactTimer{} }

func (*exactTimer) sleepUntil(due time.Time) { time.Sleep(time.Until(due)) }

func (*exactTimer) close() {}
