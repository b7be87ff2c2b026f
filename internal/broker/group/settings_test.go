package group_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/broker/group"
)

func TestAShareGroupsOffsetResetIsReadAsKafkaReadsIt(t *testing.T) {
	for value, want := range map[string]group.OffsetReset{
		"latest":                     {},
		"earliest":                   {IsEarliest: true},
		"by_duration:P2D":            {MaxAge: 48 * time.Hour},
		"by_duration:pt90m":          {MaxAge: 90 * time.Minute},
		"by_duration:P1DT1H1M1.500S": {MaxAge: 25*time.Hour + 61500*time.Millisecond},
	} {
		settings := group.Settings{"share.auto.offset.reset": value}
		assert.NoError(t, settings.Check())
		assert.Equal(t, want, settings.ShareOffsetReset(), value)
	}
	for _, value := range []string{"", "none", "by_duration:", "by_duration:P", "by_duration:P1Y", "by_duration:PT9999999999H"} {
		assert.ErrorContains(t, group.Settings{"share.auto.offset.reset": value}.Check(), "such as P1DT12H", value)
	}
}
