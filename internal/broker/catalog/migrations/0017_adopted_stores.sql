-- The buckets whose tiered segments have been adopted. See adopted.go. Their secrets are in migration_secrets.
CREATE TABLE adopted_stores (
    id INTEGER PRIMARY KEY,
    identity BLOB NOT NULL,        -- what tells its bucket and prefix from others
    settings BLOB NOT NULL,        -- JSON, which holds no secret
    copying INTEGER NOT NULL,      -- 1 if its segments are to be copied into packs
    registered_at INTEGER NOT NULL
);
