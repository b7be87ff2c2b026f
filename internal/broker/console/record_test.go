package console

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func shown(f field) string {
	var text strings.Builder
	for _, each := range f.Spans() {
		text.WriteString(each.Text)
	}
	return text.String()
}

const sampleJSON = ` {"a" : [1, -2.5e3, true, null, [], { }], "é\\\"]" : "x,y:{\\", "a": 12345678901234567890}`

func TestJSONIsIndentedAndOtherwiseLeftAsItWasWritten(t *testing.T) {
	var want bytes.Buffer
	require.NoError(t, json.Indent(&want, []byte(sampleJSON), "", "  "))
	assert.Equal(t, want.String(), shown(newField([]byte(sampleJSON), 1000)))
}

func TestJSONThatIsCutAnywhereIsStillShownAsJSON(t *testing.T) {
	whole := shown(newField([]byte(sampleJSON), 1000))
	for maxBytes := 2; maxBytes < len(sampleJSON); maxBytes++ {
		f := newField([]byte(sampleJSON), maxBytes)
		assert.Equal(t, "JSON", f.Kind(), maxBytes)
		assert.True(t, strings.HasPrefix(whole, strings.TrimSpace(shown(f))), shown(f))
	}
}

func TestDeepJSONDoesNotGrowWithoutBound(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	assert.Less(t, len(shown(newField([]byte(deep), wholeBytes))), 30*len(deep))
}

func TestWhatIsNotJSONIsShownAsTextOrBytes(t *testing.T) {
	for data, want := range map[string]string{
		`{"a":`:          `{"a":`,
		"[INFO] up":      "[INFO] up",
		"a\u202eb\x1b\n": `a\u202eb\u001b` + "\n",
		"\xff\x00":       "00000000  ff 00",
	} {
		assert.Contains(t, shown(newField([]byte(data), 100)), want)
	}
}

func TestATransactionHangsAfterAMinuteOrItsTimeout(t *testing.T) {
	assert.False(t, transactionRow{Age: 59 * time.Second, Timeout: time.Hour}.Hanging())
	assert.True(t, transactionRow{Age: 61 * time.Second, Timeout: time.Hour}.Hanging())
	assert.True(t, transactionRow{Age: 11 * time.Second, Timeout: 10 * time.Second}.Hanging())
}
