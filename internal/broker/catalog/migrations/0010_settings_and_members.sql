-- What administrators set beside topics' settings: brokers' defaults, groups' settings and clients' quotas. See settings.go.
CREATE TABLE settings (
    kind TEXT NOT NULL,
    entity BLOB NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, entity, name)
) WITHOUT ROWID;

-- 'classic', or 'consumer' for a group of KIP-848.
ALTER TABLE consumer_groups ADD COLUMN group_type TEXT NOT NULL DEFAULT 'classic';

-- The members of a group of KIP-848, which change one at a time. Those of a classic group change together, and are in its own row.
CREATE TABLE group_members (
    group_id BLOB NOT NULL,
    member_id BLOB NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (group_id, member_id)
) WITHOUT ROWID;
