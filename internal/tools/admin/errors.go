package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/twmb/franz-go/pkg/kerr"
)

// An Outcome is what became of one of the things that a command named.
type Outcome struct {
	Name  string `json:"name"`
	Error string `json:"error,omitempty"`
}

// forEach does something to each name once, and goes on past failures. doing is a verb and a noun, such as "delete topic".
func forEach(doing string, names []string, do func(name string) error) ([]Outcome, error) {
	outcomes := []Outcome{}
	var failures []error
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		outcome := Outcome{Name: name}
		if err := Explain(do(name)); err != nil {
			outcome.Error = err.Error()
			failures = append(failures, fmt.Errorf("%s %s: %w", doing, name, err))
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, errors.Join(failures...)
}

// plainWords replace the protocol's descriptions of the errors that people meet most.
var plainWords = map[*kerr.Error]string{
	kerr.UnknownTopicOrPartition:    "it does not exist",
	kerr.TopicAlreadyExists:         "it exists already",
	kerr.GroupIDNotFound:            "it does not exist",
	kerr.NonEmptyGroup:              "it has members; stop its consumers first",
	kerr.UnknownMemberID:            "the group has members; stop its consumers first",
	kerr.TopicAuthorizationFailed:   "no ACL allows this user to do that to the topic",
	kerr.GroupAuthorizationFailed:   "no ACL allows this user to do that to the group",
	kerr.ClusterAuthorizationFailed: "no ACL allows this user to do that to the cluster",
	kerr.SecurityDisabled:           "the cluster does not have ACLs switched on",
	kerr.MessageTooLarge:            "the record is larger than the topic's max.message.bytes",
	kerr.RequestTimedOut:            "the broker ran out of time, and a change may still take effect",
}

// Explain puts an error of the cluster in plain words, with Kafka's name for it. It leaves other errors as they are.
func Explain(err error) error { return refusal(err, "") }

// refusal is Explain for an answer that has a message of the broker's own, which says more than most codes do.
func refusal(err error, message string) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("no answer came within --timeout, and a change may still take effect")
	}
	code, ok := errors.AsType[*kerr.Error](err)
	if !ok {
		return err
	}
	words := cmp.Or(plainWords[code], message, code.Description)
	return fmt.Errorf("%s (%s)", strings.TrimSuffix(words, "."), code.Message)
}

// answerError is refusal for the fields of a response.
func answerError(code int16, message *string) error {
	return refusal(kerr.ErrorForCode(code), *cmp.Or(message, new("")))
}

// explainConnection says what to check when a first request to a broker has failed.
func explainConnection(err error, limit time.Duration) error {
	_, unknownHost := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("nothing listens there; is the broker running, and is --brokers right?")
	case unknownHost:
		return fmt.Errorf("its name cannot be looked up: %w", err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no answer came within %s; check --brokers and any firewall, or raise --timeout", limit.Round(time.Millisecond))
	case untrusted:
		return fmt.Errorf("%w; --tls-ca must name its authority, and --brokers a name in its certificate", err)
	case notTLS:
		return errors.New("it does not speak TLS")
	case strings.Contains(err.Error(), "remote error: tls:"): // Go has no exported type for an alert that it receives.
		return fmt.Errorf("%w; it may want a client certificate that it trusts, from --tls-client-cert and --tls-client-key", err)
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("signing in failed; check the user, the password or token, and --sasl-mechanism: %w", err)
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("it does not take this --sasl-mechanism, or takes no SASL at all: %w", err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return errors.New("it closed the connection; --tls, --tls-client-cert and --sasl-user must match what its listener asks for")
	}
	return err
}

// mostTypos is how far a name may be from one that exists, for that to be suggested.
const mostTypos = 2

// notFound is the error for a name that is not among names.
func notFound(name string, names []string) error {
	distance := func(other string) int {
		return levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(other))
	}
	if len(names) > 0 {
		nearest := slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
		if distance(nearest) <= mostTypos {
			return fmt.Errorf("it does not exist; did you mean %s?", nearest)
		}
	}
	return errors.New("it does not exist, or this user may not see it")
}
