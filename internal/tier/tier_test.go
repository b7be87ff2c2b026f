package tier

import (
	"bufio"
	"bytes"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/tier/settings"
)

func TestAStoresWordsCannotLeakASecretOrForgeALine(t *testing.T) {
	var line string
	log := slog.New(lineHandler{
		emit:     func(text []byte) { line = string(text) },
		redactor: newRedactor(&settings.Settings{Secrets: []string{"hunter2hunter2"}}),
	})
	log.With("segment", "s").Warn("retrying", "cause", "bad key hunter2hunter2\nE copy \"failed\"\r\x1b[2J")
	assert.Equal(t, `W retrying cause="bad key <secret>; E copy \"failed\"  [2J" segment=s`, line)
}

func TestTheJVMsPropertiesReachTheSDK(t *testing.T) {
	properties := map[string]string{
		"aws.profile":        " kafka",
		"http.proxyHost":     "127.0.0.1",
		"http.proxyPort":     "3128",
		"http.proxyUser":     "u",
		"http.proxyPassword": "p@",
		"http.nonProxyHosts": "localhost|10.1.*|*.internal",
		"java.version":       "17",
	}
	assert.Equal(t, map[string]string{
		"AWS_PROFILE": "kafka",
		"HTTP_PROXY":  "http://u:p%40@127.0.0.1:3128",
		"HTTPS_PROXY": "http://u:p%40@127.0.0.1:3128",
		"NO_PROXY":    "localhost,10.1.0.0/16,*.internal",
	}, environmentOf(properties))
}

func TestARequestPastTheLimitIsRefused(t *testing.T) {
	tooLong := bufio.NewReader(bytes.NewReader(make([]byte, maxLine+1)))
	assert.ErrorContains(t, readLine(tooLong, &request{}), "longer than the limit")
}
