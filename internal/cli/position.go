package cli

import (
	"errors"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

const (
	offsetForms = "start, end, an offset, or -N for N before the end"
	timeForms   = "RFC 3339, a date in UTC, Unix milliseconds, or a time ago such as 2h"
)

// An offset is a flag for a place in each partition.
type offset struct {
	admin.Position
	text string
}

func (*offset) Type() string     { return "offset" }
func (o *offset) String() string { return o.text }

func (o *offset) Set(text string) error {
	digits, fromEnd := strings.CutPrefix(text, "-")
	n, err := strconv.ParseUint(digits, 10, 63)
	switch {
	case text == "start", text == "earliest":
		o.Position = admin.Position{Place: admin.AtStart}
	case text == "end", text == "latest":
		o.Position = admin.Position{Place: admin.AtEnd}
	case err != nil:
		return errors.New("it must be " + offsetForms)
	case fromEnd:
		o.Position = admin.Position{Place: admin.BeforeEnd, Offset: int64(n)}
	default:
		o.Position = admin.Position{Place: admin.AtOffset, Offset: int64(n)}
	}
	o.text = text
	return nil
}

// positionFlags are two flags that give a position in different ways.
type positionFlags struct {
	offset offset
	time   instant
}

// given returns how many of the two were.
func (f *positionFlags) given() (n int) {
	if f.offset.text != "" {
		n++
	}
	if !f.time.IsZero() {
		n++
	}
	return n
}

func (f *positionFlags) position() admin.Position {
	if !f.time.IsZero() {
		return admin.Position{Place: admin.AtTime, Time: f.time.Time}
	}
	return f.offset.Position
}
