"""`flat`: the exact scan."""

import sys

import numpy as np

from nearkit.indexes.index import Build, Index
from nearkit.indexes.task import Task, consider, wanted
from nearkit.kernels import jit
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import U8, kernel
from nearkit.spaces.probe import aim, halted
from nearkit.spaces.sketch import Arrays
from nearkit.spaces.space import Space


@kernel
def scan(task: Task, first: int) -> None:
    for q in range(task.queries.length):
        aim(task.probe, task.queries, q)
        for slot in range(first, task.limit):
            if halted(task.probe):
                return
            if wanted(task, slot):
                consider(task, q, slot)


class Flat(Index):
    name = "flat"
    exact = True

    @classmethod
    def serves(cls, space: Space) -> bool:
        return True

    def compile(self) -> None:
        jit.load(sys.modules[__name__])

    def extend(self, values: Blobs, alive: U8, build: Build) -> None:
        self.count = values.length

    def search(self, task: Task, effort: int) -> None:
        scan(task, 0)

    def arrays(self) -> Arrays:
        return {"count": np.array([self.count])}

    def restore(self, arrays: Arrays, values: Blobs) -> None:
        self.count = int(arrays["count"][0])

    def check(self, values: Blobs, alive: U8) -> None:
        assert self.count <= values.length
