"""An installation: the folder that `init` writes and `refresh` keeps up to date.

Each file has one owner. The environment files are the operator's, and `installation.json` holds
their options. All others are rendered from those and the site's description.
"""
