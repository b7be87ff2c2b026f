-- How far the table of each table topic has come. See table_progress.go.
CREATE TABLE table_progress (
    topic INTEGER PRIMARY KEY,      -- the topic's number
    namespace TEXT NOT NULL,
    offsets BLOB NOT NULL,          -- a version byte, and then each partition's next offset as a varint
    behind_since INTEGER NOT NULL,  -- 0 while the table has all that its writer has seen
    committed_at INTEGER NOT NULL,
    dead_letters INTEGER NOT NULL,
    missed INTEGER NOT NULL,        -- offsets that were deleted before the table had them
    error BLOB NOT NULL
);
