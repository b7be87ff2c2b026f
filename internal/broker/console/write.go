package console

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/monitor"
)

// This file has what the forms that change something share. Each of them is in a file write_NAME.go.

// A formPage is a form with what has been typed into it, and the reason why that was refused.
type formPage struct {
	Heading topicHeading
	Form    url.Values
	Error   string
}

// showFormAgain keeps what the visitor has typed.
func (v *visit) showFormAgain(template monitor.Template, title string, heading topicHeading, err error) error {
	refused := v.explain(err)
	v.showWithStatus(refused.status, template, title, formPage{Heading: heading, Form: v.r.PostForm, Error: refused.message})
	return nil
}

// finishWrite logs who has changed what, and sends the browser on, so that reloading the page does not repeat the change.
func (v *visit) finishWrite(what, next string, details ...any) error {
	v.log.Info("the console has "+what, append(details, "principal", v.client.Principal, "host", v.client.Host)...)
	http.Redirect(v.w, v.r, next, http.StatusSeeOther)
	return nil
}

// kafkaRefusal returns the error of a Kafka response, or nil if its code is 0.
func (v *visit) kafkaRefusal(code int16, message *string) error {
	if code == 0 {
		return nil
	}
	err := kerr.TypedErrorForCode(code)
	text := err.Description
	if message != nil {
		text = *message
	}

	switch {
	case strings.HasSuffix(err.Message, "AUTHORIZATION_FAILED"):
		return refuse(http.StatusForbidden, "%s (%s)", text, err.Message)
	case err.Retriable:
		return refuse(http.StatusServiceUnavailable, "The outcome is unknown, so look before you try again: %s (%s)",
			v.cause(errors.New(text)), err.Message)
	default:
		return refuse(http.StatusBadRequest, "%s (%s)", text, err.Message)
	}
}

// A pair is a line of a text area that has the form name=value.
type pair struct{ name, value string }

func parsePairs(what, text string) (pairs []pair, err error) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		name, value, ok := strings.Cut(line, "=")
		if !ok {
			return nil, refuse(http.StatusBadRequest, "Each line of the %s must be name=value, and %q is not.", what, monitor.Name(line))
		}
		pairs = append(pairs, pair{name: strings.TrimSpace(name), value: strings.TrimSpace(value)})
	}
	return pairs, nil
}
