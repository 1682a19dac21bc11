# Loads the last week's turns into SQLite, and removes erased sessions. See README.md beside this file.
set -eu
from=$(date -d '7 days ago' +%F)
flowdrop-sidecar export --by turn --from "$from" --output turns.jsonl
jq -s . turns.jsonl >turns.json
find receipts -name '*.json' -exec cat {} + |
  jq -s '[.[] | select(.dryRun | not) | .removed[].uuid]' >erased.json
sqlite3 -bail warehouse.db <<SQL
BEGIN;
CREATE TABLE IF NOT EXISTS turns (session, day, turn);
DELETE FROM turns WHERE day >= '$from';
INSERT INTO turns SELECT value ->> 'sessionId', substr(value ->> 'timestamp', 1, 10), value
  FROM json_each(readfile('turns.json'));
DELETE FROM turns WHERE session IN (SELECT value FROM json_each(readfile('erased.json')));
COMMIT;
SELECT count(*) || ' turns are in the warehouse.' FROM turns;
SQL
