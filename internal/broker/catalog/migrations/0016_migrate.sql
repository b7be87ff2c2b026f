-- Moving from another cluster with `yarder migrate`. See sources.go and import.go.

-- A topic that came from another cluster adds epoch_base to its leader epochs. While following is 1, only imports append to it.
-- Brokers of earlier releases insert without naming columns, and PostgreSQL then gives these their defaults.
ALTER TABLE topics ADD COLUMN epoch_base INTEGER NOT NULL DEFAULT 0;
ALTER TABLE topics ADD COLUMN following INTEGER NOT NULL DEFAULT 0;

-- The clusters that topics come from, by their cluster ids. settings is JSON, and holds no secret.
CREATE TABLE sources (
    id BLOB NOT NULL PRIMARY KEY,
    settings BLOB NOT NULL
) WITHOUT ROWID;

-- These two are not in the journal: secrets must stay out of the bucket, and a report is made anew every few seconds.
CREATE TABLE migration_secrets (
    name BLOB NOT NULL PRIMARY KEY,
    data BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE migration_reports (
    source BLOB NOT NULL PRIMARY KEY,
    data BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE migrated_topics (
    topic INTEGER PRIMARY KEY,     -- the topic's number; the row outlasts the topic, so that one deleted here is not copied again
    name TEXT NOT NULL,
    source BLOB NOT NULL,
    source_id BLOB NOT NULL,       -- the topic's id there; all zeros if the source gives none
    source_settings BLOB NOT NULL, -- JSON: its settings when they were last copied
    state TEXT NOT NULL,
    forced INTEGER NOT NULL,       -- 1 if it was cut over without having been compared with the source
    problem BLOB NOT NULL,
    warning BLOB NOT NULL
);

-- What the next import into a partition must know of the batches before it.
CREATE TABLE migrated_partitions (
    partition_id INTEGER PRIMARY KEY,
    leader_epoch INTEGER NOT NULL,
    last_batch BLOB NOT NULL,        -- its header, or empty
    open_transactions BLOB NOT NULL, -- JSON
    caught_up_at INTEGER NOT NULL
);

-- Where each of the source's leader epochs begins. The row of the topic's epoch_base is the cut-over.
CREATE TABLE source_epochs (
    partition_id INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    start_offset INTEGER NOT NULL,
    PRIMARY KEY (partition_id, epoch)
) WITHOUT ROWID;

-- What was last copied into offsets. A row there that differs has been committed here. See import_offsets.go.
CREATE TABLE migrated_offsets (
    group_id BLOB NOT NULL,
    partition_id INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    committed_at INTEGER NOT NULL,
    PRIMARY KEY (group_id, partition_id)
) WITHOUT ROWID;

-- The producer ids that this cluster gave out are those up to 'last_low_producer', and those above 'producer_base'.
INSERT INTO counters VALUES ('last_low_producer', 0), ('producer_base', 0);
