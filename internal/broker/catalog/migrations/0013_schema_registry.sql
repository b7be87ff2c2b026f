-- The schema registry. See schemas.go.

-- A schema, for as long as a version of some subject has it. The digest covers all that follows it.
-- refs is a JSON array, and metadata a JSON object or empty.
CREATE TABLE schemas (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL,
    kind TEXT NOT NULL,
    refs BLOB NOT NULL,
    metadata BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX schemas_by_digest ON schemas (digest);

CREATE TABLE subject_versions (
    subject BLOB NOT NULL,
    version INTEGER NOT NULL,
    schema_id INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (subject, version)
) WITHOUT ROWID;
CREATE INDEX subject_versions_by_schema ON subject_versions (schema_id);

-- The versions that each schema refers to.
CREATE TABLE schema_references (
    subject BLOB NOT NULL,
    version INTEGER NOT NULL,
    schema_id INTEGER NOT NULL,
    PRIMARY KEY (subject, version, schema_id)
) WITHOUT ROWID;
CREATE INDEX schema_references_by_schema ON schema_references (schema_id);

-- A subject's mode, and its configuration as a JSON object. Either may be empty. The empty subject stands for the whole registry.
CREATE TABLE subject_settings (
    subject BLOB NOT NULL PRIMARY KEY,
    mode TEXT NOT NULL,
    config BLOB NOT NULL
) WITHOUT ROWID;

INSERT INTO counters VALUES ('schema', 0);
