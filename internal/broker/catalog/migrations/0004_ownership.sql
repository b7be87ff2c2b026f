-- One row, which lets a catalog tell whether it is the one that its bucket belongs to. See package ownership.
CREATE TABLE ownership (
    database_id TEXT NOT NULL,      -- the database that it was in when it became the owner
    server_id TEXT NOT NULL,        -- the server that it was on when it was last confirmed as the owner
    token_number INTEGER NOT NULL,  -- 0 before the first token
    token TEXT NOT NULL,
    previous_token TEXT NOT NULL,
    adopted_up_to INTEGER NOT NULL, -- the last object id when it adopted a bucket without tokens; -1 once that is settled
    went_back INTEGER NOT NULL      -- 1 once a broker has found that it lacks a commit
);

-- 'leader_epoch' is the epoch of every partition. Only a restore raises it.
INSERT INTO counters VALUES ('leader_epoch', 0);

-- Where each epoch begins, in the partitions that have been through a restore.
CREATE TABLE leader_epochs (
    partition_id INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    start_offset INTEGER NOT NULL,
    PRIMARY KEY (partition_id, epoch)
) WITHOUT ROWID;
