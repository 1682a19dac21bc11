"""The history pages. They are rendered on the server, and run no script."""
