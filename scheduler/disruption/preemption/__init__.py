"""Evicting pods so that more important ones can run."""
