package catalog

// Following another cluster's ACLs
//
// The table copied_acls has the ACLs that the source had last time. Only the difference from that is applied here:
//
//   - An ACL that is new in the source is added.
//   - One that has gone from the source is removed. The exception is a DENY that this cluster had before it was copied,
//     since its removal would grant a right that nobody has granted here.
//   - One that the source still has is left alone. So if an administrator has removed it here, it stays removed.

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// An ACLChange is what CopyACLs has done to this cluster's ACLs.
type ACLChange struct {
	Added, Removed []auth.ACL
}

// CopyACLs applies what has changed in a source's ACLs since the last call. inSource is all that it has now.
func (c *Catalog) CopyACLs(ctx context.Context, source string, inSource []auth.ACL) (change ACLChange, err error) {
	current := setOfACLs(inSource)

	// Nearly always nothing has changed, and then no lock is taken and no broker reloads its ACLs.
	var copied map[auth.ACL]bool
	err = c.read(ctx, func(t *tx) error {
		copied = t.loadCopiedACLs(source)
		return nil
	})
	if err != nil || len(missingACLs(current, copied))+len(missingACLs(copied, current)) == 0 {
		return change, err
	}

	err = c.write(ctx, func(t *tx) error {
		// This takes the lock that keeps two changes apart.
		t.markSettingsChanged()
		copied := t.loadCopiedACLs(source)
		here := setOfACLs(t.loadACLs())
		change.Added = t.addCopiedACLs(source, missingACLs(current, copied), here)

		change.Removed = nil
		for _, acl := range missingACLs(copied, current) {
			t.exec("DELETE FROM copied_acls WHERE "+isACL+" AND source = ?", append(aclValues(acl), []byte(source))...)
			isOwnDenial := copied[acl] && acl.Permission == kmsg.ACLPermissionTypeDeny
			if here[acl] && !isOwnDenial {
				t.exec("DELETE FROM acls WHERE "+isACL, aclValues(acl)...)
				change.Removed = append(change.Removed, acl)
			}
		}
		return t.checkAccessRows("acls")
	})
	if err != nil {
		return ACLChange{}, err
	}
	return change, nil
}

// loadCopiedACLs says for each ACL whether this cluster had it before it was copied.
func (t *tx) loadCopiedACLs(source string) map[auth.ACL]bool {
	const query = `SELECT principal, resource_type, name, pattern, host, operation, permission, was_here
		FROM copied_acls WHERE source = ?`
	copied := map[auth.ACL]bool{}
	var acl auth.ACL
	var wasHere int64
	t.scanEach(query, []any{[]byte(source)}, append(aclFields(&acl), &wasHere), func() { copied[acl] = wasHere != 0 })
	return copied
}

// addCopiedACLs records the ACLs as copied, and returns those that it had to add.
func (t *tx) addCopiedACLs(source string, acls []auth.ACL, here map[auth.ACL]bool) (added []auth.ACL) {
	var aclRows, copiedRows []any
	for _, acl := range acls {
		wasHere := int64(1)
		if !here[acl] {
			wasHere = 0
			added = append(added, acl)
			aclRows = append(aclRows, aclValues(acl)...)
		}
		copiedRows = append(copiedRows, []byte(source))
		copiedRows = append(copiedRows, aclValues(acl)...)
		copiedRows = append(copiedRows, wasHere)
	}
	t.insert("acls", 7, aclRows, "")
	t.insert("copied_acls", 9, copiedRows, "")
	return added
}

func setOfACLs(acls []auth.ACL) map[auth.ACL]bool {
	set := make(map[auth.ACL]bool, len(acls))
	for _, acl := range acls {
		set[acl] = true
	}
	return set
}

// missingACLs returns the keys of all that some lacks.
func missingACLs(all, some map[auth.ACL]bool) (missing []auth.ACL) {
	for acl := range all {
		if _, has := some[acl]; !has {
			missing = append(missing, acl)
		}
	}
	return missing
}
