package secretfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASecretLosesItsLineEndingAndKeepsItsSpaces(t *testing.T) {
	for _, text := range []string{" é ", " é \n", "\ufeff é \r\n\r\n", "\xff\xfe \x00\xe9\x00 \x00\r\x00\n\x00"} {
		secret, err := Read(strings.NewReader(text))
		require.NoError(t, err)
		assert.Equal(t, " é ", secret)
	}
}

func TestWhatIsNotOneSecretIsRefusedAndNotRepeated(t *testing.T) {
	for text, cause := range map[string]string{
		"\n":                                "empty",
		"alice\nhunter2\n":                  "several lines",
		"hunter2\xe9":                       "UTF-8",
		"hunter2\x00":                       "UTF-8",
		strings.Repeat("hunter2", MaxBytes): "limit of 64 KiB",
	} {
		_, err := Read(strings.NewReader(text))
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
