-- The least grants that `doctor` printed in 0.1.0, on the recorded site with both token modules.
GRANT SELECT ON config TO reader;
GRANT SELECT ON key_value TO reader;
GRANT SELECT (sid, uid) ON sessions TO reader;
GRANT SELECT ON users TO reader;
GRANT SELECT (uid, name, status, timezone, default_langcode) ON users_field_data TO reader;
GRANT SELECT ON user__roles TO reader;
GRANT SELECT ON oauth2_token TO reader;
GRANT SELECT ON oauth2_token__scopes TO reader;
GRANT SELECT (id, default_langcode, user_id) ON consumer_field_data TO reader;
GRANT SELECT ON flowdrop_session TO reader;
GRANT SELECT ON flowdrop_session_message TO reader;
GRANT SELECT ON flowdrop_pipeline TO reader;
GRANT SELECT ON key_value TO writer;
GRANT SELECT ON flowdrop_session TO writer;
GRANT SELECT, DELETE ON flowdrop_session_message TO writer;
GRANT SELECT ON flowdrop_pipeline TO writer;
GRANT SELECT, INSERT, UPDATE ON cachetags TO writer;
GRANT SELECT (cid), DELETE ON cache_entity TO writer;
