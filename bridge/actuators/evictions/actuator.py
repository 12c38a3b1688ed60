"""The parts that carry out moves and preemption."""

import asyncio

from bridge.actuators.context import Context
from bridge.actuators.evictions.deletion_costs import DeletionCosts
from bridge.actuators.evictions.evictor import Evictor
from bridge.actuators.evictions.interruptions import Interruptions
from bridge.actuators.evictions.marks import NodeMarks
from bridge.actuators.evictions.rights import Rights
from bridge.actuators.evictions.telling import Teller


class Evictions:
    def __init__(self, context: Context) -> None:
        rights, teller = Rights(context), Teller(context)
        self._runs = [
            rights.run,
            teller.run,
            NodeMarks(context).run,
            Evictor(context, rights, teller).run,
            DeletionCosts(context).run,
            Interruptions(context).run,
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for run in self._runs:
                tasks.create_task(run())
