"""When to make a graph, and which to keep. A graph holds addresses, so each set of them has its own."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

from hlokit.errors import DeviceError
from hlokit.runtime.device import OutOfMemory
from hlokit.runtime.driver import Driver
from hlokit.runtime.graph import Graph

# Making a graph costs many launches, so the same addresses must first come this often: in calls, or turns of a loop.
USES_BEFORE_GRAPH = 8
MAX_GRAPHS = 32
MAX_NODES = 8192  # In all the graphs of one cache, but there is always room for two: results tend to alternate.


class GraphCache:
    def __init__(self, cuda: Driver, build: Callable[[list[int]], Graph], nodes: int) -> None:
        self._cuda, self._build, self._launch, self._stream = cuda, build, cuda.unchecked.cuGraphLaunch, cuda.stream
        self._capacity = max(2, min(MAX_GRAPHS, MAX_NODES // max(nodes, 1)))
        self._graphs: dict[tuple[int, ...], Graph] = {}
        self._uses: dict[tuple[int, ...], int] = {}
        self._can_build = nodes > 0
        self._lock = threading.Lock()  # The driver's graph objects are not safe for threads, even to launch.

    def replay(self, allocations: list[int]) -> bool:
        key = tuple(allocations)
        with self._lock:
            graph = self._graphs.get(key) or self._count_use(key)
            if graph is None:
                return False
            if self._launch(graph.handle, self._stream)[0]:
                self._cuda.launch_again("cuGraphLaunch", graph.handle, self._stream)
        return True

    def _count_use(self, key: tuple[int, ...]) -> Graph | None:
        uses = self._uses.pop(key, 0)
        if uses < USES_BEFORE_GRAPH or not self._can_build:
            self._insert(self._uses, key, uses + 1)
            return None
        try:
            graph = self._cuda.in_context(self._build, list(key))
        except OutOfMemory:  # The count starts again.
            return None
        except DeviceError as error:
            self._can_build = False
            warnings.warn(f"hlokit cannot make a CUDA graph, and launches step by step: {error}", RuntimeWarning, 1)
            return None
        self._insert(self._graphs, key, graph)
        return graph

    def _insert(self, table: dict[tuple[int, ...], Any], key: tuple[int, ...], value: object) -> None:
        """Both tables have one size, so a cycle of addresses that is too long to keep makes no graphs at all."""
        if len(table) >= self._capacity:
            del table[next(iter(table))]
        table[key] = value
