package protocol

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// An accessCache is a copy of the catalog's ACLs and users. It is never changed; a reload replaces it.
type accessCache struct {
	acls  []auth.ACL
	rules auth.Rules
	// catalogUsers are those that the SCRAM credential APIs manage.
	catalogUsers auth.Users
	// allUsers also has those of Security.Users.
	allUsers auth.Users
}

// reloadAccess loads the ACLs and the users from the catalog.
// It follows every attempt to change them, even one that failed, since that may have been committed all the same.
func (s *Server) reloadAccess(ctx context.Context) error {
	s.accessReloadMu.Lock()
	defer s.accessReloadMu.Unlock()

	acls, credentials, err := s.Catalog.Access(ctx)
	if err != nil {
		return err
	}
	s.access.Store(&accessCache{
		acls:         acls,
		rules:        auth.NewRules(acls),
		catalogUsers: auth.NewUsers(credentials),
		allUsers:     auth.NewUsers(credentials, s.Users),
	})
	s.cacheChanges.Add(1)
	return nil
}
