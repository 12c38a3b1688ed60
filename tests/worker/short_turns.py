"""`podstow`, but every batch outlasts its turn, as a flood's batches do, on a machine of any speed."""

from podstow.cli import main
from tasks import registry

if __name__ == "__main__":
    registry._TURN_SECONDS *= 0
    main()
