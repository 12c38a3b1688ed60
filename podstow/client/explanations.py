"""What `Client.explain` gives, for type checkers."""

from models.explanations import *  # noqa: F403
