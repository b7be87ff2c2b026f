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

// clockTick is the unit of the times in /proc/PID/stat.
const clockTick = 10 * time.Millisecond

// The positions of utime and stime among the fields of /proc/PID/stat that follow the command's name.
const (
	userTimeField   = 11
	systemTimeField = 12
)

// UsageOf adds up the usage of processes.
func UsageOf(pids ...int) (Usage, error) {
	var total Usage
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return total, err
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			return total, err
		}

		_, afterName, _ := strings.Cut(string(stat), ") ")
		fields := strings.Fields(afterName)
		userTicks, _ := strconv.Atoi(fields[userTimeField])
		systemTicks, _ := strconv.Atoi(fields[systemTimeField])
		total.CPU += time.Duration(userTicks+systemTicks) * clockTick

		if match := peakResident.FindSubmatch(status); match != nil {
			kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
			total.PeakResident += kib << 10
		}
	}
	return total, nil
}
