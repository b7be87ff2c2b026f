-- 'settings' rises with each change of topics, ACLs or users. No producer above 'forgotten' has lost any state.
INSERT INTO counters VALUES ('broker', 0), ('settings', 0);
INSERT INTO counters SELECT 'forgotten', value FROM counters WHERE name = 'producer';

CREATE TABLE brokers (
    id INTEGER PRIMARY KEY,
    host TEXT NOT NULL,
    port INTEGER NOT NULL,
    rack TEXT NOT NULL,
    seen_at INTEGER NOT NULL,    -- by the database's clock
    has_left INTEGER NOT NULL,
    backend INTEGER NOT NULL,    -- the server's process that took its last beat
    UNIQUE (host, port)
);

ALTER TABLE consumer_groups ADD COLUMN lease INTEGER NOT NULL DEFAULT 0;
ALTER TABLE consumer_groups ADD COLUMN members BLOB; -- JSON; NULL if it has none

CREATE TABLE acls (
    principal BLOB NOT NULL,
    resource_type INTEGER NOT NULL, -- numbers are Kafka's
    name BLOB NOT NULL,
    pattern INTEGER NOT NULL,
    host BLOB NOT NULL,
    operation INTEGER NOT NULL,
    permission INTEGER NOT NULL,
    PRIMARY KEY (principal, resource_type, name, pattern, host, operation, permission)
) WITHOUT ROWID;

CREATE TABLE credentials (
    name BLOB NOT NULL,
    mechanism INTEGER NOT NULL,
    iterations INTEGER NOT NULL,
    salt BLOB NOT NULL,
    stored_key BLOB NOT NULL,
    server_key BLOB NOT NULL,
    PRIMARY KEY (name, mechanism)
) WITHOUT ROWID;
