"""Podstow's own API, as the bridge uses it."""
