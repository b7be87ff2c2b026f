-- What transactions have changed since the journal's last file. See outbox.go.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,      -- rises in the order in which the changes of any one row were made
    written_at INTEGER NOT NULL,
    table_name TEXT NOT NULL,
    deleted INTEGER NOT NULL,    -- 1 if the rows were deleted; 0 if they were inserted or updated
    data BLOB NOT NULL
);

-- One row. See journal.go.
CREATE TABLE journal (
    last_number INTEGER NOT NULL,
    last_time INTEGER NOT NULL,
    restart_number INTEGER NOT NULL, -- files are of use only after a snapshot with at least this number
    restart_time INTEGER NOT NULL,   -- the time of the oldest change that waits for that snapshot
    schema_version INTEGER NOT NULL  -- the schema whose changes are captured; 0 before there was one
);
INSERT INTO journal VALUES (0, 0, 1, 0, 0);

-- The journal's files and snapshots, from before they are uploaded until they become garbage.
CREATE TABLE journal_objects (
    kind TEXT NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    taken_at INTEGER NOT NULL,
    wal_id INTEGER NOT NULL,     -- with wal_since, bounds the WAL files that must be uploaded before it
    wal_since INTEGER NOT NULL,
    size INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,  -- 0 until it is in the bucket
    data BLOB,                   -- a file's bytes, until then
    PRIMARY KEY (kind, number)
);
CREATE INDEX journal_objects_by_stored_at ON journal_objects (stored_at, number);

-- Of garbage: the number of a journal file that records it as garbage; 0 until there is one.
-- Brokers of earlier releases insert without naming columns, and PostgreSQL then gives this one its default.
ALTER TABLE objects ADD COLUMN released_in INTEGER NOT NULL DEFAULT 0;
CREATE INDEX objects_newly_released ON objects (id) WHERE state = 'garbage' AND released_in = 0;

-- A row for each process that has recently committed WAL frames. A restore commits only later frames.
CREATE TABLE wal_writers (
    id INTEGER PRIMARY KEY,
    last_frame INTEGER NOT NULL,
    written_at INTEGER NOT NULL
);

-- The frames of WAL files that are not in the bucket yet, with --wal catalog. See inline.go.
CREATE TABLE wal_frames (
    object INTEGER NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (object, position)
);

-- These bytes are deleted within seconds, so PostgreSQL's default compression would only cost time.
-- PostgreSQL: ALTER TABLE outbox ALTER COLUMN data SET STORAGE EXTERNAL;
-- PostgreSQL: ALTER TABLE journal_objects ALTER COLUMN data SET STORAGE EXTERNAL;
-- PostgreSQL: ALTER TABLE wal_frames ALTER COLUMN data SET STORAGE EXTERNAL;
