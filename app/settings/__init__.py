"""Settings: the environment, the site file and key files."""

from app.settings.environment import Settings, SettingsError, load_settings

__all__ = ["Settings", "SettingsError", "load_settings"]
