"""The paging rules over a plain list, to compare the SQL with."""


def page_of(rows, limit, since=None, before=None, latest=False):
    """`rows` are in page order and have a sequenceNumber. Returns the rows and hasOlder."""
    if latest:
        since = before = None
    below = [row for row in rows if before is None or row["sequenceNumber"] < before]
    between = [row for row in below if since is None or row["sequenceNumber"] > since]
    page = between[-limit:] if latest or before is not None else between[:limit]
    return page, (page[0] is not rows[0]) if page else bool(below)
