// Package catalog is the broker's record of everything but the records' bytes. It lives in SQLite for a
// lone broker, and in PostgreSQL for a cluster. No broker owns a partition: a commit here gives records their order.
//
// Each change is one SQL transaction. A method that fails with a Kafka error (see package kafkaerr) has had no
// effect. After any other error the outcome is unknown. Times are Unix milliseconds by the catalog's clock.
//
// # Files
//
// A star marks a file that begins by explaining its mechanism. Start with commit.go.
//
//	Appending     commit.go*          where a record gets its offset; the lock order; crashes
//	              sequencer.go        the steps of a commit, batch by batch; sequencer_rows.go loads and saves its rows
//	              inline.go*          WAL files whose bytes are in the catalog
//	              producers.go        what partitions remember of idempotent producers
//	              producer_ids.go*    ids that no other cluster gives out
//	              transactions.go*    Kafka's transactions; transactions_end.go commits and aborts them
//	Reading       partitions.go       a partition's offsets
//	              extents.go          where the records at an offset or a time are
//	              extents_search.go   the same for all partitions of a fetch
//	              aborts.go           aborted transactions, for read_committed consumers
//	Groups        groups.go*          consumer groups, and their coordinators' leases
//	              offsets.go          committed offsets; offsets_commit.go writes them, offset_expiry.go removes them
//	              shares.go*          share groups' records in flight; shares_admin.go begins, resets and deletes them
//	Admin         topics.go           topics; topics_create.go adds them, topics_delete.go* deletes them
//	              access.go           ACLs and SCRAM credentials; access_copy.go* follows the ACLs of a migration's source
//	              overview.go         the console's sums; overview_groups.go reads groups without taking them
//	Schemas       schemas.go*         the schema registry; schemas_change.go changes it
//	              schemas_copy.go     what a migration has copied from another registry
//	Tables        iceberg.go          the built-in Iceberg catalog; iceberg_drop.go drops and purges its tables
//	Migrations    sources.go          the clusters that topics come from; migrated_topics.go has those topics
//	              import.go*          appending their batches at their own offsets; cut_over.go ends that
//	              import_offsets.go*  copying groups' offsets, until the groups have moved
//	The bucket    objects.go*         the life of an object, and what makes it garbage
//	              garbage.go          releasing objects, and finding those that may be deleted
//	              packs.go*           counting the bytes of a pack that are still in use
//	              replace.go*         putting runs of packs in the place of ranges (ranges.go) of extents
//	              roll.go, merge.go   what there is to roll and to merge
//	              compaction.go*      how far each partition has been compacted
//	              retention.go        what has expired; delete_records.go* deletes it
//	              table_progress.go*  the offsets at which both wait for a table
//	              adopted.go*         segments in another cluster's bucket; adopted_stores.go has those buckets
//	              sweep.go            deleting many rows in bounded steps
//	Recovery      identity.go         the cluster's id
//	              ownership.go        whether this catalog is its bucket's; suspension.go stops one that is not
//	              outbox.go*          capturing every change; outbox_postgres.go and outbox_sqlite.go do so
//	              view.go             reading the changes, or all rows, at one moment; tables.go describes the tables
//	              journal.go*         the journal's files and snapshots; journal_await.go waits for them
//	              load.go             making a catalog from them
//	              recommit.go         appending the batches that came after them
//	              restore.go          making a copy fit to serve; leader_epochs.go lets consumers find out
//	              repair.go           finding records again whose objects have been deleted since a backup
//	              move.go             from SQLite to PostgreSQL
//	The cluster   brokers.go          heartbeats and membership; endpoints.go has each listener's address
//	              changes.go*         the feed of what other brokers have appended
//	              notify.go           LISTEN and NOTIFY between brokers
//	              formats.go*         switching to a new format once every broker reads it
//	              stalled.go          freeing the locks of a broker that is gone
//	              clock.go            the one clock that all brokers go by
//	Running SQL   transact.go*        connections, deadlines and retries
//	              writers.go*         the kinds of write, and which goes first
//	              gather.go*          serving many small requests by one transaction
//	              tx.go, session.go   statements; connections and their pools
//	              pipeline.go*        sending statements together; rows.go has those on many rows
//	              schema.go           migrations
//	              sqlite.go           opening the file, and noticing damage
//	PostgreSQL    postgres.go         opening the database, and classifying errors
//	              database.go         its URL and its hosts
//	              connect.go          finding the primary; pgconn.go is one connection to it
//	              standby.go*         why a COMMIT is never cancelled
//	              breaker.go          failing fast while the database does not answer
//	              pooler.go           refusing a pooler that shares sessions
//
// # Tables
//
// The columns are in migrations/*.sql. A released migration is never edited, so some keep older words:
// start_offset, stable_offset and end_offset in partitions are the log start offset, the last stable offset and
// the high watermark; rolled_offset is Partition.PackedEnd; extents.marker is a control batch.
//
//	topics              a row for each topic, with its settings
//	partitions          a partition's offsets and its size
//	extents             a range of a partition's offsets, and where in which object its bytes are
//	objects             every WAL file, pack and segment, from before it is written until it is deleted
//	packs               how often a pack has been merged, and how much of it is in use
//	adopted_stores      the buckets of other clusters in which extents lie
//	compactions         how far a partition has been compacted
//	deleted_topics      topics whose rows are still being removed
//	changes             the partitions' new offsets after each recent transaction
//	producers           a producer's epoch and last five batches in one partition
//	transactions        a transactional id: its producer, epoch and state
//	open_partitions     the partitions of each open transaction, and its first offset in each
//	open_groups         the groups whose offsets an open transaction may commit
//	aborts              the range of each aborted transaction in a partition
//	consumer_groups     a group's generation, members and lease
//	group_members       the members of a group of KIP-848, or of a share group
//	share_partitions    a share group's start offset in a partition, and its records in flight
//	table_progress      how far a topic's Iceberg table has come, for retention, compaction and the console
//	settings            brokers' defaults, groups' settings and clients' quotas
//	offsets             committed offsets, and those that wait for a transaction
//	offset_expirations  when offsets expire that were committed with a retention time of their own
//	acls, credentials   who may do what, and SCRAM keys
//	schemas             the schema registry's schemas, by id
//	subject_versions    which schema each version of a subject is, and whether it has been soft-deleted
//	schema_references   the versions that each schema refers to
//	subject_settings    the mode and the configuration of a subject, or of the whole registry
//	copied_subjects     the versions and the configuration that a migration last copied of a subject
//	copied_acls         the ACLs that a migration's source had when they were last copied
//	warehouse_tables    each Iceberg table's current metadata file
//	sources             the clusters from which topics are migrated
//	migration_secrets   their passwords and keys, which the journal leaves out
//	migration_reports   each migration's lag and problems, as its coordinator last found them
//	migrated_topics     a migrated topic's state, and what it is in its source
//	migrated_partitions what the next import must know: the last batch and the open transactions
//	migrated_offsets    the offsets that were last copied for each group
//	source_epochs       where each of the source's leader epochs begins, and the cut-over
//	brokers             each broker's addresses and last heartbeat
//	identity            one row: the cluster's id and incarnation
//	ownership           one row: where the catalog was last confirmed as its bucket's owner, and its tokens
//	leader_epochs       where each epoch begins, in partitions that have been through a restore
//	outbox              the rows that have changed since the journal's last file
//	journal             one row: the journal's last number, and where it was last restarted
//	journal_objects     the journal's files and snapshots
//	wal_writers         the last frame that each process has committed
//	wal_frames          the bytes of WAL files that are in the catalog
//	schema_versions     the migrations that have run
//	counters            single numbers, by name:
//	                      topic, object, producer, broker   the last id given out
//	                      schema                            the same; every change of the schema registry locks it
//	                      changes, saved                    no longer counted; standby.go locks the second
//	                      settings                          rises with each change of topics, ACLs or users
//	                      forgotten                         no producer with a higher id has lost any state
//	                      producer_base, last_low_producer  which producer ids this cluster has given out
//	                      leader_epoch                      the epoch of every partition
//	                      format                            the format that a cluster writes
//	                      trimmed                           how far the table changes has been trimmed
package catalog
