"""What `Client.cost` gives, for type checkers."""

from models.spend import *  # noqa: F403
