package protocol

import (
	"errors"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file serves SaslHandshake and SaslAuthenticate. Their handlers run in the reader, unlike other APIs'.
// conn_session.go explains how a client signs in again.

// failedLoginDelay slows down the guessing of passwords.
const failedLoginDelay = 200 * time.Millisecond

var (
	errNoExchange  = kafkaerr.New(kerr.IllegalSaslState, "no SASL exchange is under way")
	errUserChanged = kafkaerr.New(kerr.SaslAuthenticationFailed, "a connection cannot change its user when it re-authenticates")
)

func (c *call) handleSASLHandshake(request *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	offered := c.listener.Mechanisms
	switch {
	case c.authenticated && c.hasLimitedSession():
		offered = []string{c.mechanism}
	case c.authenticated || c.login != nil:
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.errorCode(kerr.IllegalSaslState)}
	}
	if !slices.Contains(offered, request.Mechanism) {
		c.closeAfterResponse = authenticationErrorf("the client asked for the SASL mechanism %.30q", request.Mechanism)
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.errorCode(kerr.UnsupportedSaslMechanism), SupportedMechanisms: offered}
	}

	c.authenticated = false
	c.mechanism = request.Mechanism
	c.login = c.newLogin()
	c.rawSASL = c.version == 0
	return &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.listener.Mechanisms}
}

func (c *conn) newLogin() *auth.Login {
	if c.mechanism == auth.OAuthBearer {
		return auth.NewTokenLogin(func(token string) (auth.Bearer, error) { return c.Issuer.Verify(c.draining, token) })
	}
	return auth.NewLogin(c.mechanism)
}

func (c *call) handleSASLAuthenticate(request *kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	response := &kmsg.SASLAuthenticateResponse{}
	if c.authenticated || c.login == nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(errNoExchange)
		return response
	}

	reply, lifetime, err := c.stepSASL(request.SASLAuthBytes)
	if errors.Is(err, auth.ErrIssuerUnavailable) {
		// The call's response is dropped. See beginSASL.
		return response
	}
	response.SASLAuthBytes = reply
	response.SessionLifetimeMillis = lifetime.Milliseconds()
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
	return response
}

// beginSASL runs the handler of a SASL request. That cannot wait for the responder, because how the next request is read
// depends on the outcome.
func (c *call) beginSASL(api api, request kmsg.Request) error {
	response := api.handle(c, request)
	if errors.Is(c.closeAfterResponse, auth.ErrIssuerUnavailable) {
		// The token may well be good. Java's clients give up at any error of SASL, but try again if they lose the connection.
		return c.closeAfterResponse
	}
	c.finishInTurn(func() (net.Buffers, error) { return response, nil })
	return nil
}

// beginRawSASL takes a SASL token that has no Kafka header.
// The reply has no field for an error, so such a client learns of a failure by losing its connection.
func (c *call) beginRawSASL(token []byte) error {
	c.key = kmsg.SASLAuthenticate
	reply, _, err := c.stepSASL(token)
	if err != nil {
		return c.closeAfterResponse
	}

	response := append(make([]byte, sizePrefix), reply...)
	c.finishInTurn(func() (net.Buffers, error) { return net.Buffers{response}, nil })
	return nil
}

// stepSASL feeds the client's next token to the SASL exchange, and returns the reply. After the last step it also returns
// the lifetime of the session, if that is limited. If it fails, it also sets c.closeAfterResponse.
func (c *call) stepSASL(token []byte) (reply []byte, lifetime time.Duration, err error) {
	reply, err = c.login.Step(token, c.access.Load().allUsers)
	if err == nil && c.login.Done {
		err = c.adoptUser(c.login.User)
	}
	if err != nil {
		time.Sleep(failedLoginDelay)
		c.closeAfterResponse = c.loginFailure(err)
		return nil, 0, err
	}
	if !c.login.Done {
		return reply, 0, nil
	}

	if c.isReauthenticating() {
		c.Log.Debug("a client has re-authenticated", "principal", c.client.Principal, "client", c.socket.RemoteAddr())
	}
	c.authenticated = true
	c.rawSASL = false
	return reply, c.beginSession(c.login.Expires), nil
}

// adoptUser gives the connection its principal. Re-authentication only compares it, since the responder may be reading it.
func (c *conn) adoptUser(name string) error {
	client := c.client.WithUser(name)
	switch {
	case !c.isReauthenticating():
		c.client = client
	case client != c.client:
		return errUserChanged
	}
	return nil
}

// loginFailure describes a failed login for the log.
// It names only a user that exists, because any other name may be a password that was typed in the wrong place.
func (c *call) loginFailure(cause error) error {
	if c.isReauthenticating() {
		return authenticationErrorf("%q failed to re-authenticate: %w", c.client.Principal, cause)
	}
	if c.mechanism == auth.OAuthBearer {
		return authenticationErrorf("a token was not accepted: %w", cause)
	}
	if _, exists := c.access.Load().allUsers[c.login.User]; exists {
		return authenticationErrorf("%q failed to authenticate: %w", c.login.User, cause)
	}
	return authenticationErrorf("an unknown user failed to authenticate: %w", cause)
}
