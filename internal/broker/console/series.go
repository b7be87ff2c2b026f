package console

import (
	"maps"
	"slices"
	"time"
)

const (
	sampleInterval = 10 * time.Second
	historyLength  = time.Hour
	maxSamples     = int(historyLength / sampleInterval)
	// maxSeries makes a seriesSet take about 8 MiB at most.
	maxSeries = 2000
)

// A sample is a value at a time in Unix seconds. It is small because there are many.
type sample struct {
	at    uint32
	value float32
}

func sampleAt(at time.Time, value float64) sample {
	return sample{at: uint32(at.Unix()), value: float32(value)}
}

func (s sample) time() time.Time { return time.Unix(int64(s.at), 0) }

// A series is up to maxSamples samples, the oldest first.
type series []sample

func (s series) with(next sample) series {
	if len(s) == maxSamples {
		s = slices.Delete(s, 0, 1)
	}
	return append(s, next)
}

func (s series) peak() (peak float64) {
	for _, each := range s {
		peak = max(peak, float64(each.value))
	}
	return peak
}

func (s series) isZero() bool {
	return !slices.ContainsFunc(s, func(each sample) bool { return each.value != 0 })
}

// sum adds up series that were sampled at the same times.
func sum(all []series) (total series) {
	values := map[uint32]float32{}
	for _, s := range all {
		for _, each := range s {
			values[each.at] += each.value
		}
	}
	for _, at := range slices.Sorted(maps.Keys(values)) {
		total = append(total, sample{at: at, value: values[at]})
	}
	return total
}

// A seriesSet has up to maxSeries series.
type seriesSet[Key comparable] map[Key]series

// add extends a series, or begins it if there is room.
func (set seriesSet[Key]) add(key Key, next sample) {
	if s, ok := set[key]; ok || len(set) < maxSeries {
		set[key] = s.with(next)
	}
}

// admit makes sure that a series exists. If the set is full, any other gives way.
func (set seriesSet[Key]) admit(key Key) {
	if _, ok := set[key]; ok {
		return
	}
	for other := range set {
		if len(set) < maxSeries {
			break
		}
		delete(set, other)
	}
	set[key] = nil
}
