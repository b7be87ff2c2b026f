-- Each listener's name and advertised address, as Broker.Listeners has them. host and port are those of the first.
-- Brokers of earlier releases insert without naming columns, and so get the default.
ALTER TABLE brokers ADD COLUMN listeners TEXT NOT NULL DEFAULT '';
