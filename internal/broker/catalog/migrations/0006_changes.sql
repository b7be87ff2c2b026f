-- The newest format that a broker reads. Brokers of earlier releases insert without naming columns, and so get the default.
ALTER TABLE brokers ADD COLUMN format INTEGER NOT NULL DEFAULT 1;
-- A random number by which the transactions of the broker's process are known. See stalled.go.
ALTER TABLE brokers ADD COLUMN process INTEGER NOT NULL DEFAULT 0;

-- 'format' is the format that a cluster writes (see formats.go). 'trimmed' says how far the table changes has been trimmed.
INSERT INTO counters VALUES ('format', 1), ('trimmed', 0);

-- A row for each recent transaction that changed partitions. SQLite leaves it empty. See changes.go.
-- The id is not unique, because a dump may bring rows to a server that has yet to give out their ids.
CREATE TABLE changes (
    transaction_id INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX changes_by_transaction ON changes (transaction_id);
