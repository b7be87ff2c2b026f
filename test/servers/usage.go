package servers

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Usage is what a process has used so far. It is read from Linux's /proc.
type Usage struct {
	CPU          time.Duration
	PeakResident int64
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+)`)

// UsageOf adds up the usage of processes.
func UsageOf(pids ...int) (u Usage, err error) {
	const tick = 10 * time.Millisecond
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return u, err
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			return u, err
		}
		_, rest, _ := strings.Cut(string(stat), ") ")
		for _, field := range strings.Fields(rest)[11:13] { // user and system
			ticks, _ := strconv.Atoi(field)
			u.CPU += time.Duration(ticks) * tick
		}
		if match := peakResident.FindSubmatch(status); match != nil {
			kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
			u.PeakResident += kib << 10
		}
	}
	return u, nil
}
