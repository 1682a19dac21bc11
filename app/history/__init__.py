"""The history service. Routes, pages and commands get a `History` from `access`."""
