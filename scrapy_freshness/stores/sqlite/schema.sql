CREATE TABLE summary (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE record (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE links (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE response (key INTEGER PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE queue (key INTEGER PRIMARY KEY, due REAL NOT NULL);
CREATE INDEX queue_by_due ON queue (due);

CREATE TABLE leases (key INTEGER PRIMARY KEY, worker INTEGER NOT NULL);
CREATE INDEX leases_by_worker ON leases (worker);

CREATE TABLE heartbeats (
    joined INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, seen REAL NOT NULL, info BLOB NOT NULL
);

-- `position` counts the keys logged so far. The random `token` ties a mark to this very history.
CREATE TABLE changes (position INTEGER PRIMARY KEY, token BLOB NOT NULL, keys BLOB NOT NULL);
INSERT INTO changes VALUES (0, randomblob(8), x'');

CREATE TABLE entries (tab BLOB NOT NULL, name BLOB NOT NULL, data BLOB NOT NULL, UNIQUE (tab, name));
