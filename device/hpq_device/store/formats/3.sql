-- Each run has the time of its last frame too, so that a range of time selects just its own frames.
CREATE INDEX blocks_by_stream_and_frame ON blocks (stream, last_frame);
UPDATE blocks SET details = with_durations(details, (
    SELECT (later.earliest - blocks.latest) FROM blocks AS later
    WHERE later.stream = blocks.stream AND later.first_id > blocks.first_id ORDER BY later.first_id LIMIT 1
));
UPDATE blocks SET
    latest = last_time_in(details),
    bytes = length(codes) + length(starts) + length(signatures) + length(details);

-- See thumbnails.py. The product is a golden-ratio hash, which spreads each level evenly over the ids.
ALTER TABLE thumbnails ADD COLUMN level INTEGER GENERATED ALWAYS AS (
    (id * 40503 % 65536 < 16384) + (id * 40503 % 65536 < 4096) + (id * 40503 % 65536 < 1024)
) VIRTUAL;
CREATE INDEX thumbnails_by_level ON thumbnails (level);
DELETE FROM facts WHERE name IN ('archive_bytes', 'daemon', 'watch_changes');
INSERT INTO facts SELECT 'code_bytes', coalesce(sum(bytes), 0) FROM blocks;
INSERT INTO facts SELECT 'picture_bytes', coalesce(sum(length(image)), 0) FROM thumbnails;

-- Files are known by their content. The old rows hold only hashes of paths, so they stay as they are.
ALTER TABLE files RENAME TO file_marks;
CREATE TABLE files (
    id INTEGER PRIMARY KEY, stream TEXT NOT NULL, path BLOB NOT NULL, content BLOB NOT NULL, middle BLOB,
    inode INTEGER NOT NULL, size INTEGER NOT NULL, modified INTEGER NOT NULL,
    frames INTEGER NOT NULL, finished INTEGER NOT NULL, start REAL, newest TEXT NOT NULL,
    UNIQUE (stream, path, content)
);
CREATE INDEX files_by_content ON files (content, start);
CREATE INDEX videos_by_inode ON files (inode) WHERE middle NOTNULL;

-- The region and the frames' whole size tell how to cut a snapshot. The mount point tells a lost share from an empty one.
ALTER TABLE streams ADD COLUMN region TEXT;
ALTER TABLE streams ADD COLUMN width INTEGER;
ALTER TABLE streams ADD COLUMN height INTEGER;
ALTER TABLE streams ADD COLUMN last_time REAL;
ALTER TABLE streams ADD COLUMN mount TEXT;

-- An example is cut to each stream's region. One whose stream is '' serves the streams that have none of their own.
ALTER TABLE watches RENAME TO old_watches;
CREATE TABLE watches (
    name TEXT, stream TEXT NOT NULL, number INTEGER, image BLOB NOT NULL, PRIMARY KEY (name, stream, number)
);
INSERT INTO watches SELECT name, '', number, image FROM old_watches;
DROP TABLE old_watches;

-- See cutting.py. The second half of a run that a deletion split has a new id, and keeps its place by the old one.
ALTER TABLE blocks ADD COLUMN split_from INTEGER;
CREATE INDEX split_blocks ON blocks (split_from) WHERE split_from NOTNULL;
