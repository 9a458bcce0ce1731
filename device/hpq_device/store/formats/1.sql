-- Totals and pointers, such as frames, last_id, archive_bytes and live.
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

CREATE TABLE streams (name TEXT PRIMARY KEY, source TEXT NOT NULL, frames INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;
CREATE TABLE files (stream TEXT, fingerprint BLOB, frames INTEGER NOT NULL, PRIMARY KEY (stream, fingerprint))
    WITHOUT ROWID;

-- A scene with no stream holds what one `train` command was given.
CREATE TABLE scenes (id INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT);
CREATE TABLE stretches (stream TEXT, frame INTEGER, scene INTEGER NOT NULL, PRIMARY KEY (stream, frame)) WITHOUT ROWID;
CREATE TABLE landmarks (scene INTEGER, slot INTEGER, image BLOB NOT NULL, PRIMARY KEY (scene, slot));

-- role: pool, a stratum of the replay buffer, or seen (only the sketch is left, to know a repeat by).
CREATE TABLE samples (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scene INTEGER NOT NULL, role TEXT NOT NULL,
    video_time REAL, difficulty REAL, sketch BLOB, image BLOB
);
CREATE INDEX samples_by_role ON samples (role, scene);
CREATE INDEX samples_by_scene ON samples (scene);

-- See blocks.py. A search reads only codes, starts and signatures.
CREATE TABLE blocks (
    first_id INTEGER PRIMARY KEY, last_id INTEGER NOT NULL, stream TEXT NOT NULL, generation INTEGER NOT NULL,
    earliest REAL NOT NULL, latest REAL NOT NULL, bytes INTEGER NOT NULL,
    codes BLOB NOT NULL, starts BLOB NOT NULL, signatures BLOB NOT NULL, details BLOB NOT NULL
);
CREATE INDEX blocks_by_generation ON blocks (generation);
CREATE INDEX blocks_by_last_id ON blocks (last_id);
CREATE INDEX blocks_by_stream ON blocks (stream);
CREATE TABLE thumbnails (id INTEGER PRIMARY KEY, image BLOB NOT NULL);

CREATE TABLE generations (number INTEGER PRIMARY KEY, time REAL NOT NULL, origin TEXT NOT NULL, reason TEXT NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, type TEXT NOT NULL, stream TEXT, frame INTEGER, time REAL NOT NULL,
    scene INTEGER, generation INTEGER, reason TEXT
);
