-- Times are Unix milliseconds. Names that clients choose freely are BLOBs.
-- For PostgreSQL, schema.go rewrites the types.

CREATE TABLE identity (cluster TEXT NOT NULL, incarnation TEXT NOT NULL, marked INTEGER NOT NULL);

CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO counters VALUES ('topic', 0), ('object', 0), ('producer', 0), ('changes', 0), ('saved', 0);

CREATE TABLE topics (
    number INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL UNIQUE,
    family TEXT NOT NULL UNIQUE, -- the name with '_' for '.', which Kafka takes for the same
    partitions INTEGER NOT NULL,
    settings TEXT NOT NULL       -- JSON
);

CREATE TABLE partitions (
    id INTEGER PRIMARY KEY,      -- the topic's number << 20 | the index
    start_offset INTEGER NOT NULL,
    rolled_offset INTEGER NOT NULL,
    stable_offset INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    last_abort INTEGER NOT NULL,
    size INTEGER NOT NULL
);

CREATE TABLE objects (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    key TEXT NOT NULL,
    size INTEGER NOT NULL,       -- of a WAL file: where its last committed frame ends
    extents INTEGER NOT NULL,
    since INTEGER NOT NULL,      -- when it was reserved, first written to, or given up
    horizon INTEGER NOT NULL     -- of garbage: snapshots up to this id may name it
);
CREATE INDEX objects_by_state ON objects (state, kind, id);

CREATE TABLE extents (
    partition_id INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    base_offset INTEGER NOT NULL,
    object INTEGER NOT NULL,     -- 0 for a marker
    position INTEGER NOT NULL,
    size INTEGER NOT NULL,
    max_timestamp INTEGER NOT NULL,
    written_at INTEGER NOT NULL,
    marker BLOB,
    PRIMARY KEY (partition_id, end_offset)
) WITHOUT ROWID;
CREATE INDEX extents_by_object ON extents (object);

CREATE TABLE producers (
    producer INTEGER NOT NULL,
    partition_id INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    recent BLOB NOT NULL,
    written_at INTEGER NOT NULL,
    PRIMARY KEY (producer, partition_id)
) WITHOUT ROWID;

CREATE TABLE transactions (
    id BLOB PRIMARY KEY,
    producer INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    previous_producer INTEGER NOT NULL,
    previous_epoch INTEGER NOT NULL,
    state TEXT NOT NULL,
    timeout INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX transactions_by_state ON transactions (state);

CREATE TABLE open_partitions (
    producer INTEGER NOT NULL,
    partition_id INTEGER NOT NULL,
    first_offset INTEGER NOT NULL, -- -1 until something is written
    PRIMARY KEY (producer, partition_id)
) WITHOUT ROWID;
CREATE INDEX open_partitions_by_partition ON open_partitions (partition_id, first_offset);

CREATE TABLE open_groups (producer INTEGER NOT NULL, group_id BLOB NOT NULL, PRIMARY KEY (producer, group_id)) WITHOUT ROWID;

CREATE TABLE aborts (
    partition_id INTEGER NOT NULL,
    last_offset INTEGER NOT NULL,
    first_offset INTEGER NOT NULL,
    stable_offset INTEGER NOT NULL,
    producer INTEGER NOT NULL,
    PRIMARY KEY (partition_id, last_offset)
) WITHOUT ROWID;

CREATE TABLE consumer_groups (
    id BLOB PRIMARY KEY,
    protocol_type BLOB NOT NULL,
    generation INTEGER NOT NULL,
    empty_since INTEGER NOT NULL  -- 0 while it has members
) WITHOUT ROWID;

CREATE TABLE offsets (
    group_id BLOB NOT NULL,
    partition_id INTEGER NOT NULL,
    producer INTEGER NOT NULL,    -- -1 once committed; else the producer whose transaction holds it
    next_offset INTEGER NOT NULL,
    leader_epoch INTEGER NOT NULL,
    metadata BLOB NOT NULL,
    committed_at INTEGER NOT NULL,
    PRIMARY KEY (group_id, partition_id, producer)
) WITHOUT ROWID;
