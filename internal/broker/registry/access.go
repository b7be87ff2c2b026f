package registry

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/monitor"
)

// Users is what the registry needs of a protocol.Server, which documents the methods.
type Users interface {
	auth.Authenticator
	Authenticates() bool
	Allows(client auth.Client, op kmsg.ACLOperation, resource auth.Resource) bool
}

// Resource returns what a subject is to the ACLs, since Kafka has no type of resource for it. The subjects TOPIC-key and
// TOPIC-value are that topic. Any other is the topic of its own name, which need not exist. Reading a subject needs Describe.
func Resource(subject string) auth.Resource {
	if subject == catalog.GlobalSubject {
		return auth.Cluster
	}
	for _, suffix := range []string{"-key", "-value"} {
		if name, ok := strings.CutSuffix(subject, suffix); ok && name != "" {
			return auth.Topic(name)
		}
	}
	return auth.Topic(subject)
}

// identify fails unless the client has signed in, or the listener is open to it.
func (c *call) identify() error {
	// A browser would add the user's password to a request that a page of another origin makes.
	if err := new(http.CrossOriginProtection).Check(c.r); err != nil {
		return refuse(codeForbidden, "The schema registry takes no request from a page of another origin.")
	}
	if c.Auth {
		return c.signIn()
	}

	// A browser names an Origin in every request that could change something. Other clients may use any name for the listener.
	isBrowser := c.r.Header.Get("Origin") != ""
	switch {
	case c.Users.Authenticates(), c.Exposed:
		// The flags allow neither. This keeps a mistake there from opening the registry.
		return refuse(codeForbidden, "The schema registry is closed, since it asks nobody to sign in. Add --http-auth.")
	case isBrowser && !auth.IsOwnHost(auth.RequestedHost(c.r), c.Hosts...):
		return refuse(codeForbidden, "The schema registry does not know this host name. If it is this broker's, add it with --http-host.")
	default:
		return nil
	}
}

func (c *call) signIn() (err error) {
	c.client, err = auth.SignInHTTP(c.r, c.Users)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, auth.ErrIssuerUnavailable):
		return refuse(http.StatusServiceUnavailable, "Tokens cannot be checked for now, since their issuer does not answer.")
	case !errors.Is(err, auth.ErrNoCredentials):
		c.warn("refused a sign-in over HTTP", "cause", err)
	}
	return refuse(http.StatusUnauthorized, "Unauthorized: sign in as one of the broker's users, or send a bearer token.")
}

func (c *call) may(op kmsg.ACLOperation, subject string) bool {
	return !c.Auth || c.Users.Allows(c.client, op, Resource(subject))
}

// authorize fails unless the client may do an operation to a subject.
func (c *call) authorize(op kmsg.ACLOperation, subject string) error {
	if c.may(op, subject) {
		return nil
	}
	resource := Resource(subject)
	name := monitor.Name(resource.Name)
	c.warn("denied", "principal", c.client.Principal, "operation", op, "type", resource.Type, "name", name)
	return refuse(codeForbidden, "No ACL allows %s to %s the %s %s.", monitor.Name(c.client.Principal), op, resource.Type, name)
}

// visible returns the versions whose subjects the client may read. It changes its argument.
func (c *call) visible(versions []catalog.SubjectVersion) []catalog.SubjectVersion {
	// A subject's versions mostly come together, so its answer is kept for the next one.
	var subject string
	var hidden bool
	return slices.DeleteFunc(versions, func(v catalog.SubjectVersion) bool {
		if v.Subject != subject {
			subject = v.Subject
			hidden = !c.may(auth.Describe, subject)
		}
		return hidden
	})
}
