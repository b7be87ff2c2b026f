-- The ACLs that a migration's source had when they were last copied. See access_copy.go.
CREATE TABLE copied_acls (
    source BLOB NOT NULL,     -- its cluster id
    principal BLOB NOT NULL,
    resource_type INTEGER NOT NULL,
    name BLOB NOT NULL,
    pattern INTEGER NOT NULL,
    host BLOB NOT NULL,
    operation INTEGER NOT NULL,
    permission INTEGER NOT NULL,
    was_here INTEGER NOT NULL, -- 1 if this cluster had the ACL before it was copied
    PRIMARY KEY (source, principal, resource_type, name, pattern, host, operation, permission)
) WITHOUT ROWID;

-- What was last copied of each subject of another schema registry. See schemas_copy.go.
CREATE TABLE copied_subjects (
    registry BLOB NOT NULL,       -- a hash of its address
    subject BLOB NOT NULL,        -- empty for the whole registry
    versions BLOB NOT NULL,       -- JSON: each version's id
    config BLOB NOT NULL,
    complete_id INTEGER NOT NULL, -- for the whole registry: every schema up to this id has been copied
    PRIMARY KEY (registry, subject)
) WITHOUT ROWID;
