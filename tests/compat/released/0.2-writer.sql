-- The least grants that `doctor` printed in 0.2.0 for deleting, on the recorded site.
GRANT SELECT ON key_value TO writer;
GRANT SELECT ON flowdrop_pipeline TO writer;
GRANT SELECT, DELETE ON flowdrop_session TO writer;
GRANT SELECT, DELETE ON flowdrop_session_message TO writer;
GRANT SELECT, INSERT, UPDATE ON cachetags TO writer;
GRANT SELECT (cid), DELETE ON cache_entity TO writer;
