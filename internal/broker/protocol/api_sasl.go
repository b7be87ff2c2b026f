package protocol

import (
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file serves SaslHandshake and SaslAuthenticate. Their handlers run in the reader, unlike other APIs'.

// failedLoginDelay slows down the guessing of passwords.
const failedLoginDelay = 200 * time.Millisecond

func (c *call) handleSASLHandshake(request *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	if c.authenticated || c.login != nil {
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.errorCode(kerr.IllegalSaslState)}
	}
	if !slices.Contains(c.Mechanisms, request.Mechanism) {
		c.closeAfterResponse = authenticationErrorf("the client asked for the SASL mechanism %.30q", request.Mechanism)
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.errorCode(kerr.UnsupportedSaslMechanism), SupportedMechanisms: c.Mechanisms}
	}

	c.login = auth.NewLogin(request.Mechanism)
	c.rawSASL = c.version == 0
	return &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.Mechanisms}
}

func (c *call) handleSASLAuthenticate(request *kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	response := &kmsg.SASLAuthenticateResponse{}
	var err error
	if c.authenticated || c.login == nil {
		err = kafkaerr.New(kerr.IllegalSaslState, "no SASL exchange is under way")
	} else {
		response.SASLAuthBytes, err = c.stepSASL(request.SASLAuthBytes)
	}
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
	return response
}

// beginRawSASL takes a SASL token that has no Kafka header.
// The reply has no field for an error, so such a client learns of a failure by losing its connection.
func (c *call) beginRawSASL(token []byte) error {
	c.key = kmsg.SASLAuthenticate
	reply, err := c.stepSASL(token)
	if err != nil {
		return c.closeAfterResponse
	}

	response := append(make([]byte, sizePrefix), reply...)
	c.finishInTurn(func() (net.Buffers, error) { return net.Buffers{response}, nil })
	return nil
}

// stepSASL feeds the client's next token to the SASL exchange, and returns the reply.
// If it fails, it also sets c.closeAfterResponse.
func (c *call) stepSASL(token []byte) ([]byte, error) {
	reply, err := c.login.Step(token, c.access.Load().allUsers)
	if err != nil {
		time.Sleep(failedLoginDelay)
		c.closeAfterResponse = c.loginFailure(err)
		return reply, err
	}

	if c.login.Done {
		c.client = c.client.WithUser(c.login.User)
		c.authenticated = true
		c.rawSASL = false
	}
	return reply, nil
}

// loginFailure describes a failed login for the log.
// It names only a user that exists, because any other name may be a password that was typed in the wrong place.
func (c *call) loginFailure(cause error) error {
	if _, exists := c.access.Load().allUsers[c.login.User]; exists {
		return authenticationErrorf("%q failed to authenticate: %w", c.login.User, cause)
	}
	return authenticationErrorf("an unknown user failed to authenticate: %w", cause)
}
