"""The gunicorn launcher and worker. Import nothing here that gevent must patch first."""
