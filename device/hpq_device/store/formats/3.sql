-- See entries.py. A moment's first code and its signature become its entry, until a refresh gives it a finer one.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, block INTEGER NOT NULL, generation INTEGER NOT NULL,
    code_bytes INTEGER NOT NULL, descriptor_bytes INTEGER NOT NULL,
    places BLOB NOT NULL, codes BLOB NOT NULL, descriptors BLOB NOT NULL,
    bytes INTEGER GENERATED ALWAYS AS (length(places) + length(codes) + length(descriptors)) VIRTUAL
);
INSERT INTO entries (block, generation, code_bytes, descriptor_bytes, places, codes, descriptors)
    SELECT first_id, generation, length(codes) / runs_in(details), 16,
        all_places(starts), first_codes(codes, starts, runs_in(details)), signatures
    FROM blocks ORDER BY first_id;
CREATE INDEX entries_by_block ON entries (block);
CREATE INDEX entries_by_generation ON entries (generation);
CREATE INDEX entry_spaces ON entries (id, generation, code_bytes, descriptor_bytes);

-- Each run has the time of its last frame too, so that a range of time selects just its own frames.
-- The second half of a run that a deletion split (see cutting.py) has a new id, and keeps its place by the old one.
ALTER TABLE blocks RENAME TO old_blocks;
CREATE TABLE blocks (
    first_id INTEGER PRIMARY KEY, last_id INTEGER NOT NULL, stream TEXT NOT NULL, generation INTEGER NOT NULL,
    earliest REAL NOT NULL, latest REAL NOT NULL, first_frame INTEGER NOT NULL, last_frame INTEGER NOT NULL,
    split_from INTEGER, bytes INTEGER NOT NULL, codes BLOB NOT NULL, starts BLOB NOT NULL, details BLOB NOT NULL
);
INSERT INTO blocks SELECT
    first_id, last_id, stream, generation, earliest, latest, first_frame, last_frame, NULL, 0, codes, starts,
    with_durations(details, (
        SELECT later.earliest - old_blocks.latest FROM old_blocks AS later
        WHERE later.stream = old_blocks.stream AND later.first_id > old_blocks.first_id ORDER BY later.first_id LIMIT 1
    ))
    FROM old_blocks;
DROP TABLE old_blocks;
UPDATE blocks SET latest = last_time_in(details), bytes = length(codes) + length(starts) + length(details);
CREATE INDEX blocks_by_generation ON blocks (generation);
CREATE INDEX blocks_by_last_id ON blocks (last_id);
CREATE INDEX blocks_by_stream ON blocks (stream);
CREATE INDEX blocks_by_stream_and_generation ON blocks (stream, generation);
CREATE INDEX blocks_by_stream_and_frame ON blocks (stream, last_frame);
CREATE INDEX split_blocks ON blocks (split_from) WHERE split_from NOTNULL;

-- See thumbnails.py. The product is a golden-ratio hash, which spreads each level evenly over the ids.
ALTER TABLE thumbnails ADD COLUMN level INTEGER GENERATED ALWAYS AS (
    (id * 40503 % 65536 < 16384) + (id * 40503 % 65536 < 4096) + (id * 40503 % 65536 < 1024)
) VIRTUAL;
CREATE INDEX thumbnails_by_level ON thumbnails (level);
DELETE FROM facts WHERE name IN ('archive_bytes', 'daemon', 'watch_changes', 'evicted_through', 'deletions');
INSERT INTO facts SELECT 'code_bytes', coalesce(sum(bytes), 0) FROM (SELECT bytes FROM blocks UNION ALL SELECT bytes FROM entries);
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
