// Feeds FlowDrop's editor from the sidecar's stream. See README.md beside this file.
function followSession(app, sessionsUrl = "/api/flowdrop/sessions") {
  const playground = app.instance.playground;
  let sessionId, source;
  setInterval(() => {
    const current = playground.currentSession?.id;
    if (current === sessionId && source?.readyState !== EventSource.CLOSED) return;
    source?.close();
    sessionId = current;
    if (!current) return;
    const since = playground.latestSequenceNumber ?? 0;
    source = new EventSource(`${sessionsUrl}/${current}/messages/stream?since=${since}`);
    // Given the id, the editor drops a late event of a session that it has left.
    source.onmessage = (event) => playground.applyServerResponse(JSON.parse(event.data), current);
  }, 1000);
}
