"""HTTP and commands.

Import nothing here: gunicorn's master loads this package before gevent patches the workers.
"""

__version__ = "0.3.0"
