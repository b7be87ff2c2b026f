package catalog

import (
	"context"
	"fmt"
	"strings"
)

// outboxObjects are what the triggers need. A trigger for each statement costs far less than one for each row would.
// Only an update of a primary key, which is rare, has the latter: it is also the deletion of the row with the old key.
var outboxObjects = []string{
	"CREATE SEQUENCE IF NOT EXISTS outbox_id",
	// LZ4 costs less than writing the bytes that it saves, which PostgreSQL's own compression does not. Not every server has it.
	`DO $$ BEGIN
		IF EXISTS (SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)) THEN
			EXECUTE 'ALTER TABLE outbox ALTER COLUMN data SET STORAGE EXTENDED, ALTER COLUMN data SET COMPRESSION lz4';
		END IF;
	END $$`,

	`CREATE OR REPLACE FUNCTION outbox_add_rows() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO outbox SELECT nextval('outbox_id'), ` + databaseNow + `, TG_TABLE_NAME, CAST(TG_OP = 'DELETE' AS INT),
			string_agg(record_send(changed_row), '')
		FROM changed_rows AS changed_row HAVING count(*) > 0;
		RETURN NULL;
	END $$`,

	`CREATE OR REPLACE FUNCTION outbox_add_old_key() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO outbox VALUES (nextval('outbox_id'), ` + databaseNow + `, TG_TABLE_NAME, 1, record_send(OLD));
		RETURN NULL;
	END $$`,
}

// dropTriggers undoes installTriggers.
const dropTriggers = "DROP FUNCTION IF EXISTS outbox_add_rows, outbox_add_old_key CASCADE"

// installTriggers gives each journaled table its triggers. It locks one table at a time, so it cannot deadlock.
func (c *Catalog) installTriggers(ctx context.Context, l *layout) error {
	const selectInstalled = `SELECT relname FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
		WHERE tgname = 'outbox_insert' AND pg_table_is_visible(tgrelid)`
	installed := map[string]bool{}
	err := c.read(ctx, func(t *tx) error {
		var name string
		t.scanLater(selectInstalled, nil, []any{&name}, func() { installed[name] = true })
		return nil
	})
	if err != nil || len(installed) >= len(l.journaled) {
		return err
	}

	steps := [][]string{outboxObjects}
	steps = append(steps, eagerAutovacuum()...)
	for name, table := range l.journaled {
		if !installed[name] {
			steps = append(steps, triggersOf(table))
		}
	}
	for _, statements := range steps {
		if err := c.alterSchema(ctx, statements); err != nil {
			return fmt.Errorf("add the journal's triggers: %w", err)
		}
	}
	return nil
}

func triggersOf(table *table) (statements []string) {
	// If another broker has been quicker, this fails, and the next try finds the triggers.
	add := func(name, definition string) {
		statements = append(statements, "CREATE TRIGGER "+name+" AFTER "+definition)
	}
	const forStatement = " TABLE AS changed_rows FOR EACH STATEMENT EXECUTE FUNCTION outbox_add_rows()"
	add("outbox_insert", "INSERT ON "+table.name+" REFERENCING NEW"+forStatement)
	add("outbox_update", "UPDATE ON "+table.name+" REFERENCING NEW"+forStatement)
	add("outbox_delete", "DELETE ON "+table.name+" REFERENCING OLD"+forStatement)
	add("outbox_update_key", "UPDATE OF "+strings.Join(table.keyColumns(), ", ")+" ON "+table.name+
		" FOR EACH ROW EXECUTE FUNCTION outbox_add_old_key()")
	return statements
}

// alterSchema runs statements in one transaction. Other work queues behind their locks, so it does not wait long for those.
func (c *Catalog) alterSchema(ctx context.Context, statements []string) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		t.exec(fmt.Sprintf("SET LOCAL lock_timeout = %d", fenceLockTimeout.Milliseconds()))
		// Two brokers that make the same object at once would collide.
		t.exec("SELECT 1 FROM journal" + forUpdate)
		for _, statement := range statements {
			t.exec(statement)
		}
		return nil
	})
}
