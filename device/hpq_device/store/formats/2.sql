-- A picture's capture time, by which it can be deleted. It is NULL where format 1 did not record it.
ALTER TABLE samples ADD COLUMN time REAL;
UPDATE samples SET time = video_time;
ALTER TABLE landmarks ADD COLUMN time REAL;

-- whole, bridged (see jobs/retirement.py), gone (no code of it is left) or damaged.
ALTER TABLE generations ADD COLUMN kept TEXT NOT NULL DEFAULT 'whole';

ALTER TABLE files ADD COLUMN finished INTEGER NOT NULL DEFAULT 0;

CREATE TABLE watches (name TEXT, number INTEGER, image BLOB NOT NULL, PRIMARY KEY (name, number));
ALTER TABLE events ADD COLUMN watch TEXT;

-- So that a search by scene need not open every block.
ALTER TABLE blocks ADD COLUMN first_frame INTEGER;
ALTER TABLE blocks ADD COLUMN last_frame INTEGER;
UPDATE blocks SET first_frame = frame_in(details, 0), last_frame = frame_in(details, 1);
DROP INDEX blocks_by_last_id;
CREATE INDEX blocks_by_last_id ON blocks (last_id, generation);
CREATE INDEX blocks_by_stream_and_generation ON blocks (stream, generation);
CREATE INDEX events_by_watch ON events (watch, stream, type) WHERE watch NOTNULL;
