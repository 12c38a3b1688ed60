"""What each pod is worth per hour: its share of the cheapest fleet, if pods could be cut up."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from models.records import Pod
from scheduler.packing.cost.fluid import solve_fluid
from scheduler.packing.cost.instance import Columns, Instance
from scheduler.packing.fitting import Fitting
from scheduler.packing.problem import make_problem
from scheduler.packing.units import Unit
from scheduler.state.table import Floats, Ints


class Appraisal:
    """A pod that no offering holds is worth nothing here, and has no demand."""

    def __init__(self, pods: Iterable[Pod], fitting: Fitting) -> None:
        classes, alike = fitting.state.index.classes, defaultdict[str, list[Pod]](list)
        for pod in pods:
            alike[pod.spec].append(pod)
        # Only their numbers matter here, so one pod stands for all of its class.
        units = [unit for key, own in alike.items() for unit in [Unit(own[:1], {classes[key]: 1})] * len(own)]
        self.demand: dict[str, int] = {}  # by the digest of a class
        self.floor = 0.0  # no nodes hold all the pods for less
        self.problem = problem = make_problem(units, fitting)
        self.values: Floats = np.zeros(len(problem.demands))  # by demand
        self.offers: Ints = np.zeros(0, np.int64)  # those that no other beats, in any one zone
        self.deals: Floats = np.zeros(0)  # for each of them, the most worth that it holds for its price
        if not units:
            return
        for number, demand in enumerate(problem.demands):
            self.demand.update((unit.pods[0].spec, number) for unit in demand.units)
        self.columns = Columns.of(problem)
        held = (number for number in range(len(problem.demands)) if problem.holding(((number, 1),)).any())
        if wanted := {number: len(problem.demands[number].units) for number in held}:
            instance = Instance(self.columns, wanted, np.arange(len(problem.room)))
            bounds = solve_fluid(instance).bounds
            overshoot = bounds.overshoot(instance)
            scale = max(float(overshoot.max()), 1e-12)
            self.values[instance.ids] = bounds.values / scale
            self.floor, self.offers, self.deals = bounds.bound(instance), instance.offers, overshoot / scale

    def of(self, pod: Pod) -> float:
        return float(self.values[self.demand[pod.spec]])
