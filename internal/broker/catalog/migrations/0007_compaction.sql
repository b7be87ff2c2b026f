-- How far compaction has come in each partition that it has looked at. See compaction.go.
CREATE TABLE compactions (
    partition_id INTEGER PRIMARY KEY,
    clean_end INTEGER NOT NULL,    -- below this offset no key has two records
    clean_bytes INTEGER NOT NULL,  -- the bytes below it, when the last pass ended
    dirty_since INTEGER NOT NULL,  -- when the record at it was written; 0 until a janitor has noted that
    next_horizon INTEGER NOT NULL  -- when the next tombstone or marker may go; the greatest integer if there is none
);
