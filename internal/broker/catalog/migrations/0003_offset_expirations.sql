-- When offsets expire that were committed with a retention time of their own (OffsetCommit, versions 2 to 4).
-- This is not a column of offsets, because brokers of earlier releases insert there without naming columns.
-- A row counts only while its next_offset and committed_at are those in offsets, so any later commit supersedes it.
CREATE TABLE offset_expirations (
    group_id BLOB NOT NULL,
    partition_id INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    committed_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (group_id, partition_id)
) WITHOUT ROWID;
