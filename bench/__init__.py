"""`make bench`: real gunicorn, MariaDB and wrk, on loopback."""
