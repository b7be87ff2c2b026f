package group

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
)

const (
	readCommitted   = "read_committed"
	resetToLatest   = "latest"
	resetToEarliest = "earliest"
)

// ShareRules returns how a share group's records are locked.
func (s Settings) ShareRules() inflight.Rules {
	return inflight.Rules{
		DeliveryLimit: int16(s.number(shareDeliveryLimitSetting)),
		MaxInFlight:   s.number(shareMaxLocksSetting),
		LockMillis:    s.number(shareLockDurationSetting),
	}
}

// ShareReadsCommitted reports whether a share group is given only the records of committed transactions.
func (s Settings) ShareReadsCommitted() bool { return s.value(shareIsolationSetting) == readCommitted }

// An OffsetReset says where a share group begins a partition. With neither field set, it begins at the end.
type OffsetReset struct {
	IsEarliest bool
	// MaxAge makes it begin at the first record that is no older.
	MaxAge time.Duration
}

// ShareOffsetReset returns where a share group begins a partition.
func (s Settings) ShareOffsetReset() OffsetReset {
	reset, _ := parseOffsetReset(s.value(shareOffsetResetSetting)) // It was checked when it was set.
	return reset
}

func checkOffsetReset(value string) error {
	_, err := parseOffsetReset(value)
	return err
}

// byDuration has the days, hours, minutes and seconds of ISO 8601, which are the parts that Java's Duration reads.
var byDuration = regexp.MustCompile(`^by_duration:(?i:P(?:(\d{1,5})D)?(?:T((?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?))?)$`)

var errBadOffsetReset = errors.New("it must be earliest, latest, or by_duration: and a duration such as P1DT12H")

func parseOffsetReset(value string) (OffsetReset, error) {
	if value == resetToEarliest || value == resetToLatest {
		return OffsetReset{IsEarliest: value == resetToEarliest}, nil
	}
	parts := byDuration.FindStringSubmatch(value)
	if parts == nil || parts[1]+parts[2] == "" {
		return OffsetReset{}, errBadOffsetReset
	}

	const hoursPerDay = 24
	daysAsHours, _ := time.ParseDuration(cmp.Or(parts[1], "0") + "h") // It has at most five digits.
	rest, err := time.ParseDuration(cmp.Or(strings.ToLower(parts[2]), "0s"))
	age := hoursPerDay*daysAsHours + rest
	if err != nil || age < 0 {
		return OffsetReset{}, errBadOffsetReset
	}
	return OffsetReset{MaxAge: age}, nil
}
