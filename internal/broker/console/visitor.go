package console

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/monitor"
)

// A visitor is who has sent a request. The zero value may do nothing.
type visitor struct {
	client auth.Client
	// signedIn says that the ACLs of client apply, and unsigned that the listener asks nobody to sign in.
	signedIn, unsigned bool
	// restriction, if set, says why an unsigned visitor may only describe things.
	restriction string
}

var errNotSignedIn = refuse(http.StatusUnauthorized, "Sign in as one of the broker's users, or send a bearer token.")

// identify sets v.visitor, and fails if the visitor has to sign in and has not.
func (v *visit) identify() error {
	if v.options.Auth {
		return v.signIn()
	}
	host, _, _ := net.SplitHostPort(v.r.RemoteAddr)
	v.client = auth.ClientAt(host).WithUser(auth.Anonymous)
	v.unsigned = true
	v.restriction = v.restrictionOfUnsigned()
	return nil
}

func (v *visit) signIn() (err error) {
	if v.b == nil {
		// The users and the ACLs are in the catalog, which is not open yet.
		return errStarting
	}
	v.client, err = auth.SignInHTTP(v.r, v.b.Server)
	if errors.Is(err, auth.ErrNoCredentials) {
		return errNotSignedIn
	}
	if errors.Is(err, auth.ErrIssuerUnavailable) {
		return refuse(http.StatusServiceUnavailable, "Tokens cannot be checked for now, since their issuer does not answer.")
	}
	if err != nil {
		if v.denialLog.Allow() {
			v.log.Warn("refused a sign-in over HTTP", "client", v.r.RemoteAddr, "cause", err)
		}
		return errNotSignedIn
	}
	v.signedIn = true
	return nil
}

// restrictionOfUnsigned returns why a visitor who has not signed in gets no records, or "" if there is no reason.
func (v *visit) restrictionOfUnsigned() string {
	const only = "The console shows no records or settings, and changes nothing, because "
	host := auth.RequestedHost(v.r)
	switch {
	case v.b == nil:
		return only + "the broker is starting."
	case v.b.Server.Authenticates():
		return only + "this broker has ACLs and --http asks nobody to sign in. Add --http-auth."
	case v.options.Exposed:
		return only + "other machines reach --http and it asks nobody to sign in. Add --http-auth, or else --allow-unauthenticated."
	case !v.isOwnName(host):
		return only + fmt.Sprintf("it does not know the name %q. If that is this broker's, add it with --http-host.", monitor.Name(host))
	default:
		return ""
	}
}

func (v *visit) isOwnName(host string) bool {
	return auth.IsOwnHost(host, v.b.Member.Self.Host) || auth.IsOwnHost(host, v.options.Hosts...)
}

// may reports whether the visitor may do an operation.
func (v *visit) may(op kmsg.ACLOperation, resource auth.Resource) bool {
	switch {
	case v.signedIn:
		return v.b.Server.Allows(v.client, op, resource)
	case v.unsigned:
		return v.restriction == "" || op == auth.Describe
	default:
		return false
	}
}

// authorize fails unless the visitor may do an operation.
func (v *visit) authorize(op kmsg.ACLOperation, resource auth.Resource) error {
	if v.may(op, resource) {
		return nil
	}
	if v.restriction != "" {
		return refuse(http.StatusForbidden, "%s", v.restriction)
	}
	if v.denialLog.Allow() {
		v.log.Warn("denied", "principal", v.client.Principal, "host", v.client.Host, "route", v.r.Pattern,
			"operation", op, "type", resource.Type, "name", monitor.Name(resource.Name))
	}
	return refuse(http.StatusForbidden, "No ACL allows %s to %s this %s.", monitor.Name(v.client.Principal), op, resource.Type)
}

// mayWrite reports whether a form for an operation is of any use to the visitor.
func (v *visit) mayWrite(op kmsg.ACLOperation, resource auth.Resource) bool {
	return v.options.Writes && v.may(op, resource)
}

func (v *visit) mayDescribeCluster() bool { return v.may(auth.Describe, auth.Cluster) }

// topicFor returns the topic in the path. As in Kafka, a visitor who lacks the right does not learn whether it exists.
func (v *visit) topicFor(op kmsg.ACLOperation) (*topic.Topic, error) {
	name := v.r.PathValue("topic")
	if err := v.authorize(op, auth.Topic(name)); err != nil {
		return nil, err
	}
	t, err := v.b.Server.Topic(name)
	if err != nil {
		return nil, refuse(http.StatusNotFound, "There is no topic called %s.", monitor.Name(name))
	}
	return t, nil
}

// visibleTopics returns the topics that the visitor may describe, sorted by name.
func (v *visit) visibleTopics() []*topic.Topic {
	return slices.DeleteFunc(v.b.Server.Topics(), func(t *topic.Topic) bool {
		return t.Internal() || !v.may(auth.Describe, auth.Topic(t.Name))
	})
}

// visibleTopic returns a partition's topic, or nil if it has been deleted or the visitor may not describe it.
func (v *visit) visibleTopic(id topic.Partition) *topic.Topic {
	t := v.b.Server.TopicOf(id)
	if t == nil || !v.may(auth.Describe, auth.Topic(t.Name)) {
		return nil
	}
	return t
}
