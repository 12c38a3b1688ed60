"""`python -m bench`, but its services are forked, which is quicker and spoils only the times."""

import runpy

from tests.processes import allow_forks

if __name__ == "__main__":
    allow_forks()
    runpy.run_module("bench", run_name="__main__")
