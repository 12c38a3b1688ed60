"""What the service sends, for type checkers."""

from models.items import *  # noqa: F403
from models.results import *  # noqa: F403
