"""How workloads refer to each other."""

from models.records import Workload
from models.workloads import CustomWorkload, HorizontalPodAutoscaler, owner_key
from scheduler.state.multimap import MultiMap

Key = tuple[str, str]  # a kind as its author knows it, and namespace/name


class WorkloadIndex:
    def __init__(self) -> None:
        self.children: MultiMap[Key, tuple[str, str]] = MultiMap()  # the kinds and names of records
        self.autoscalers: MultiMap[Key, str] = MultiMap()  # by target
        self.borrowers: MultiMap[Key, str] = MultiMap()  # CustomWorkloads by source
        self.by_name_label: MultiMap[tuple[str, str], str] = MultiMap()  # by label key, and namespace/name

    def file(self, record: Workload | CustomWorkload | HorizontalPodAutoscaler, present: bool) -> None:
        namespace = record.name.partition("/")[0]
        if isinstance(record, HorizontalPodAutoscaler):
            self.autoscalers.file(owner_key(namespace, record.target), record.name, present)
            return
        if record.controller:
            self.children.file(owner_key(namespace, record.controller), (record.kind, record.name), present)
        if isinstance(record, CustomWorkload):
            if record.source:
                self.borrowers.file(owner_key(namespace, record.source), record.name, present)
            if record.name_label:
                self.by_name_label.file((record.name_label, record.key[1]), record.name, present)
