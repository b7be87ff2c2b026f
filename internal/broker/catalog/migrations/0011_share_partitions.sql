-- How far each share group (KIP-932) has come in each partition, and its records in flight. See shares.go.
-- The group itself is a row of consumer_groups with the group_type 'share', and its members are in group_members.
CREATE TABLE share_partitions (
    group_id BLOB NOT NULL,
    partition_id INTEGER NOT NULL,
    records BLOB NOT NULL,
    PRIMARY KEY (group_id, partition_id)
) WITHOUT ROWID;
