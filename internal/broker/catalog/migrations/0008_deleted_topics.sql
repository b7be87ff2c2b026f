-- The topics that have been deleted, and may still have rows in other tables. See topics_delete.go.
CREATE TABLE deleted_topics (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL
);
