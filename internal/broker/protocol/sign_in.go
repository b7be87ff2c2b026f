package protocol

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// This file lets those who do not speak Kafka's protocol, such as the console's visitors, sign in as the same users
// and be held to the same ACLs. Authenticates says whether they have to. No error here holds a secret.

var (
	errNoPasswords = errors.New("no listener of this broker takes passwords")
	errNoTokens    = errors.New("no listener of this broker takes tokens")
)

// Authenticates reports whether any listener asks its clients who they are, or has ACLs switched on.
func (s *Server) Authenticates() bool { return slices.ContainsFunc(s.Listeners, s.ChecksACLs) }

// AuthenticatePassword returns the client that a user of SASL is at an IP address.
// A wrong password is answered only after a delay, which slows down guessing.
func (s *Server) AuthenticatePassword(user, password, host string) (auth.Client, error) {
	if !s.offersAny(auth.PasswordMechanisms...) {
		return auth.Client{}, errNoPasswords
	}
	if err := s.access.Load().allUsers.CheckPassword(user, password); err != nil {
		time.Sleep(failedLoginDelay)
		return auth.Client{}, err
	}
	return auth.ClientAt(host).WithUser(user), nil
}

// AuthenticateToken returns the client that the bearer of an OAuth token is at an IP address.
// It fails with auth.ErrIssuerUnavailable if the token cannot be checked for now.
func (s *Server) AuthenticateToken(ctx context.Context, token, host string) (auth.Client, error) {
	if s.Issuer == nil {
		return auth.Client{}, errNoTokens
	}
	bearer, err := s.Issuer.Verify(ctx, token)
	if err != nil {
		return auth.Client{}, err
	}
	return auth.ClientAt(host).WithUser(bearer.User), nil
}

// Allows reports whether a client may do an operation. On a broker that authenticates nobody, everybody may.
func (s *Server) Allows(client auth.Client, op kmsg.ACLOperation, resource auth.Resource) bool {
	if !s.Authenticates() || client.IsAnyOf(s.SuperUsers) {
		return true
	}
	return s.access.Load().rules.Allow(client, op, resource)
}
