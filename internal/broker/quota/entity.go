// Package quota decides for how long a client that uses more than its quota must wait. It does no I/O, and reads no clock.
//
// As in Kafka, a quota is set for a user, a client id or both, and applies at each broker separately.
package quota

import "net/url"

// The types of entity.
const (
	UserType     = "user"
	ClientIDType = "client-id"
)

// A Part is the user or the client id of an Entity.
type Part struct {
	// Applies is false if the entity has no such part.
	Applies bool
	// IsDefault stands for every name that has no quota of its own. Each of them gets the quota for itself.
	IsDefault bool
	Name      string
}

// An Entity is whom a quota is set for.
type Entity struct{ User, ClientID Part }

// Named returns the part with a name, or the default if that is nil.
func Named(name *string) Part {
	if name == nil {
		return Part{Applies: true, IsDefault: true}
	}
	return Part{Applies: true, Name: *name}
}

// Parts returns the entity's parts by their types, so that they can be set.
func (e *Entity) Parts() map[string]*Part {
	return map[string]*Part{UserType: &e.User, ClientIDType: &e.ClientID}
}

// Key is how the catalog names an entity: the query of a URL, in which a default's name is empty.
func (e Entity) Key() string {
	query := url.Values{}
	for entityType, part := range e.Parts() {
		if part.Applies {
			query.Set(entityType, part.Name)
		}
	}
	return query.Encode()
}

// ParseKey reverses Key.
func ParseKey(key string) (e Entity, err error) {
	query, err := url.ParseQuery(key)
	for entityType, part := range e.Parts() {
		if query.Has(entityType) {
			name := query.Get(entityType)
			*part = Part{Applies: true, IsDefault: name == "", Name: name}
		}
	}
	return e, err
}

// A Client is who sends a request.
type Client struct{ User, ID string }

// entities returns those that a client's quota may be set for, in Kafka's order of precedence.
func (c Client) entities() [8]Entity {
	user := Named(&c.User)
	id := Named(&c.ID)
	anyone := Named(nil)
	return [...]Entity{
		{User: user, ClientID: id},
		{User: user, ClientID: anyone},
		{User: user},
		{User: anyone, ClientID: id},
		{User: anyone, ClientID: anyone},
		{User: anyone},
		{ClientID: id},
		{ClientID: anyone},
	}
}

// sharers returns the clients that share c's use of an entity's quota. What the entity does not tell apart is left out.
func (c Client) sharers(e Entity) Entity {
	var shared Entity
	if e.User.Applies {
		shared.User = Named(&c.User)
	}
	if e.ClientID.Applies {
		shared.ClientID = Named(&c.ID)
	}
	return shared
}
