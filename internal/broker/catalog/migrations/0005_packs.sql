-- A row for each pack that is in use. Its id is that of its row in objects.
CREATE TABLE packs (
    id INTEGER PRIMARY KEY,
    level INTEGER NOT NULL,      -- how often its records have been merged
    size INTEGER NOT NULL,       -- the bytes of all its batches
    live INTEGER NOT NULL,       -- the bytes of the extents that refer to it
    dead_since INTEGER NOT NULL, -- when it first lost an extent; 0 if it has lost none
    round INTEGER NOT NULL,      -- when the roll or merge that wrote it began
    first_partition INTEGER NOT NULL,
    last_partition INTEGER NOT NULL
);
-- Most packs are neither to be merged nor partly dead, and are in neither index.
CREATE INDEX packs_to_merge ON packs (round) WHERE level < 2;
CREATE INDEX packs_partly_dead ON packs (dead_since) WHERE dead_since > 0;

-- Compaction may have removed records below this offset.
-- Brokers of earlier releases insert without naming columns, and PostgreSQL then gives this one its default.
ALTER TABLE partitions ADD COLUMN compacted_offset INTEGER NOT NULL DEFAULT 0;
