"""A strict stand-in for the CUDA driver and cuBLAS, whose kernels run on the emulator.

It takes the bindings' own structures. Work is only queued until a synchronization, with the arguments that it had when
it was asked for, and freed memory is spoiled. What the documentation forbids is an assertion, or the driver's error.
"""

import ctypes
import functools
import itertools
import math
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver
from mlir import ir

from hlokit.dialects import create_context
from hlokit.lowering.backends.control_kernels import control_source
from hlokit.lowering.backends.emulator import compile_for_emulator
from hlokit.runtime.emulator import Emulator
from hlokit.runtime.thunks import KernelThunk

EMULATOR = Emulator()
EMULATOR.sanitizes = False  # A launch here has only addresses, and no buffers to check.
Status, Kind = driver.CUresult, driver.CUgraphConditionalNodeType
CONTEXT, UNDEFINED = 0xC0, 0xFFFFFFFF
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
    "L2_CACHE_SIZE": 50 << 20,
}
WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxPushCurrent")
NEED_MEMORY = ("cuMemAlloc", "cuModuleLoad", "cuModuleGet", "cuEventCreate", "cuStreamCreate", "cuLaunchKernel")
NEED_MEMORY += ("cuGraphCreate", "cuGraphAdd", "cuGraphInstantiate", "cuGraphLaunch")


class Refusal(Exception):
    pass


@functools.lru_cache(4)
def kernels_of(binary):
    """Each kernel's loader and number of parameters. The emulator adds two of its own."""
    load, module = EMULATOR.load(binary), ir.Module.parse(binary, create_context())
    bodies = {op.attributes["sym_name"].value: op.regions[0].blocks for op in module.body.operations if op.regions}
    return {name: (load, len(blocks[0].arguments) - 2) for name, blocks in bodies.items() if len(blocks)}


@functools.cache
def control_kernels():
    """Here a handle is the address of its condition, so setting one is a store."""
    text = re.sub(r"llvm\.func .*", "", control_source()).replace("%handle: i64", "%handle: memref<1xi32>")
    text = re.sub(r"llvm\.call .*", "memref.store %value, %handle[%first] : memref<1xi32>", text)
    return kernels_of(compile_for_emulator(ir.Module.parse(text, create_context())))


@dataclass
class Graph:
    is_body: bool = False
    nodes: dict = field(default_factory=dict)  # Handle: work.
    conditions: dict = field(default_factory=dict)  # Handle: its value.
    unused_conditions: set = field(default_factory=set)
    bodies: list = field(default_factory=list)
    allocates: bool = False

    def with_bodies(self):
        return [self, *(inner for body in self.bodies for inner in body.with_bodies())]


class FakeDriver:
    def __init__(self, total_bytes=1 << 30):
        self.total_bytes, self.peak_bytes, self.calls = total_bytes, 0, Counter()
        self.objects, self.numbers = {}, itertools.count(0x1000)
        self.allocated = {}  # Address: size, as the host has asked.
        self.mapped, self.spare = {}, {}  # As the device has got to; and by size, to repeat addresses.
        self.queue, self.captures, self.launching = [], {}, set()
        self.other_queues, self.is_captured_elsewhere = {}, False  # Other libraries' streams.
        self.thread, self.lock = threading.local(), threading.RLock()
        self.calls_until_full, self.refusals = math.inf, 0  # Of the calls that need memory. All later ones fail.
        self.max_pitch = 2**31 - 1

    def __getattr__(self, name):
        """`cuName` is the method `Name`, with the bindings' way of giving results."""
        if not name.startswith("cu"):
            raise AttributeError(name)
        method = getattr(self, name[2:])

        def call(*arguments):
            exclusive = {int(arguments[0])} if name == "cuGraphLaunch" else set()
            assert not exclusive & self.launching, "two threads use one graph"
            self.launching |= exclusive
            time.sleep(0)  # The bindings let go of the GIL.
            with self.lock:
                self.launching -= exclusive
                self.calls[name] += 1
                try:
                    if not name.startswith(WITHOUT_CONTEXT) and self.contexts[-1] != CONTEXT:
                        raise Refusal(Status.CUDA_ERROR_INVALID_CONTEXT)
                    if name.startswith(NEED_MEMORY) and self.is_full():
                        raise Refusal(Status.CUDA_ERROR_OUT_OF_MEMORY)
                    result = method(*arguments)
                except Refusal as refusal:
                    return (*refusal.args, None)[: 1 + (name == "cuCtxGetDevice")]
            return (Status.CUDA_SUCCESS,) if result is None else (Status.CUDA_SUCCESS, result)

        return call

    def is_full(self):
        self.calls_until_full -= 1
        self.refusals += self.calls_until_full < 0
        return self.calls_until_full < 0

    def new(self, type_, value):
        number = next(self.numbers)
        self.objects[number] = type_, value
        return type_(number)

    def get(self, type_, handle):
        assert isinstance(handle, type_) and self.objects[int(handle)][0] is type_
        return self.objects[int(handle)][1]

    def destroy(self, type_, handle):
        self.get(type_, handle)
        del self.objects[int(handle)]

    def live(self, type_):
        return sum(each is type_ for each, _ in list(self.objects.values()))

    # Contexts and devices.

    @property
    def contexts(self):
        return vars(self.thread).setdefault("contexts", [0])

    def Init(self, flags):
        assert flags == 0

    def DriverGetVersion(self):
        return 13000

    def CtxGetCurrent(self):
        return driver.CUcontext(self.contexts[-1])

    def CtxGetDevice(self):
        return driver.CUdevice(0)

    def DeviceGet(self, ordinal):
        return driver.CUdevice(ordinal)

    def DevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(CONTEXT)

    def DeviceGetAttribute(self, attribute, device):
        return ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def DeviceTotalMem(self, device):
        return self.total_bytes

    def CtxSetCurrent(self, context):
        self.contexts[-1] = int(context)

    def CtxPushCurrent(self, context):
        self.contexts.append(int(context))

    def CtxPopCurrent(self):
        return driver.CUcontext(self.contexts.pop())

    # Streams and events.

    def StreamCreate(self, flags):
        return self.new(driver.CUstream, SimpleNamespace(is_blocking=not flags))

    def other_stream(self):
        """Its work runs only when something waits for it, or in `drain`."""
        self.other_queues[stream := int(self.StreamCreate(1))] = []
        return stream

    def drain(self, stream):
        self.waiting_for([self.other_queues[stream]])()

    def waiting_for(self, queues):
        """Work that runs all that is in the queues now."""
        ends = [(queue, lambda: None) for queue in queues]
        for queue, end in ends:
            queue.append(end)

        def wait():
            for queue, end in ends:
                while end in queue:
                    queue.pop(0)()

        return wait

    def enqueue(self, stream, work):
        if int(stream) in self.other_queues:
            self.other_queues[int(stream)].append(work)
        elif int(stream) in self.captures:
            self.captures[int(stream)].nodes[next(self.numbers)] = work
        else:
            assert self.get(driver.CUstream, stream).is_blocking, "this is not ordered with the default stream"
            self.queue.append(work)

    def StreamSynchronize(self, stream):
        assert self.get(driver.CUstream, stream).is_blocking
        while self.queue:
            self.queue.pop(0)()

    def StreamBeginCapture(self, stream, mode):
        assert not self.get(driver.CUstream, stream).is_blocking, "this bars the default stream"
        assert mode == driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED and int(stream) not in self.captures
        self.captures[int(stream)] = Graph()

    def StreamEndCapture(self, stream):
        return self.new(driver.CUgraph, self.captures.pop(int(stream)))

    def EventCreate(self, flags):
        return self.new(driver.CUevent, SimpleNamespace(is_timed=not flags, time=None))

    def EventRecord(self, event, stream):
        state = self.get(driver.CUevent, event)
        self.enqueue(stream, lambda: setattr(state, "time", time.perf_counter()))
        state.wait = self.waiting_for([self.queue])

    def StreamWaitEvent(self, stream, event, flags):
        assert flags == 0
        self.enqueue(stream, self.get(driver.CUevent, event).wait)

    def whole_context(self, context):
        assert int(context) == CONTEXT and not self.captures, "this spoils a capture"
        if self.is_captured_elsewhere:
            raise Refusal(Status.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return [self.queue, *self.other_queues.values()]

    def CtxRecordEvent(self, context, event):
        self.get(driver.CUevent, event).wait = self.waiting_for(self.whole_context(context))

    def CtxWaitEvent(self, context, event):
        for queue in self.whole_context(context):
            queue.append(self.get(driver.CUevent, event).wait)

    def EventQuery(self, event):
        if self.get(driver.CUevent, event).time is None:
            raise Refusal(Status.CUDA_ERROR_NOT_READY)

    def EventElapsedTime(self, *events):
        start, end = (self.get(driver.CUevent, each) for each in events)
        assert start.is_timed and end.is_timed
        return (end.time - start.time) * 1000

    def EventDestroy(self, event):
        self.destroy(driver.CUevent, event)

    # Memory.

    def DeviceGetMemPool(self, device):
        return self.new(driver.CUmemoryPool, {})

    def MemPoolGetAttribute(self, pool, attribute):
        return self.get(driver.CUmemoryPool, pool).get(attribute, driver.cuuint64_t(0))

    def MemPoolSetAttribute(self, pool, attribute, value):
        assert isinstance(value, driver.cuuint64_t)
        self.get(driver.CUmemoryPool, pool)[attribute] = value

    def MemPoolTrimTo(self, pool, kept_bytes):
        self.get(driver.CUmemoryPool, pool)

    def MemAllocAsync(self, nbytes, stream):
        assert nbytes > 0 and nbytes % 16 == 0
        if sum(self.allocated.values()) + nbytes > self.total_bytes:
            raise Refusal(Status.CUDA_ERROR_OUT_OF_MEMORY)
        memory = (self.spare.get(nbytes) or [EMULATOR.allocate(nbytes)]).pop()
        self.objects[memory.address] = driver.CUdeviceptr, memory
        self.allocated[memory.address] = nbytes
        self.peak_bytes = max(self.peak_bytes, sum(self.allocated.values()))
        self.enqueue(stream, lambda: self.mapped.update({memory.address: nbytes}))
        return driver.CUdeviceptr(memory.address)

    def MemFreeAsync(self, address, stream):
        nbytes = self.allocated.pop(address)
        self.spare.setdefault(nbytes, []).append(self.objects.pop(address)[1])
        self.enqueue(stream, lambda: ctypes.memset(address, 0xFF, self.mapped.pop(address)))

    def checked(self, address, nbytes=0):
        assert any(start <= address <= start + size - nbytes for start, size in self.mapped.items()), "not allocated"
        return address

    def copying(self, target, source, nbytes):
        return lambda: ctypes.memmove(self.checked(target, nbytes), self.checked(source, nbytes), nbytes)

    def filling(self, width, target, value, count):
        assert width in (1, 2, 4) and target % width == 0
        pattern = value.to_bytes(width, "little")
        return lambda: EMULATOR.fill(self.checked(target, count * width), pattern, count * width)

    def MemcpyHtoDAsync(self, target, host, nbytes, stream):
        self.enqueue(stream, lambda: ctypes.memmove(self.checked(target, nbytes), host, nbytes))

    def MemcpyDtoHAsync(self, host, source, nbytes, stream):
        self.enqueue(stream, lambda: ctypes.memmove(host, self.checked(source, nbytes), nbytes))

    def MemcpyDtoDAsync(self, target, source, nbytes, stream):
        self.enqueue(stream, self.copying(target, source, nbytes))

    def memset(self, width, target, value, count, stream):
        self.enqueue(stream, self.filling(width, target, value, count))

    MemsetD8Async, MemsetD16Async = functools.partialmethod(memset, 1), functools.partialmethod(memset, 2)
    MemsetD32Async = functools.partialmethod(memset, 4)

    # Kernels.

    def ModuleLoadData(self, binary):
        return self.new(driver.CUmodule, SimpleNamespace(kernels=kernels_of(binary), functions={}))

    def ModuleUnload(self, module):
        for function in self.get(driver.CUmodule, module).functions.values():
            self.destroy(driver.CUfunction, function)
        self.destroy(driver.CUmodule, module)

    def ModuleGetFunction(self, module, name):
        name, loaded = name.decode(), self.get(driver.CUmodule, module)
        if name not in loaded.functions:
            load, arity = loaded.kernels.get(name) or control_kernels()[name]
            function = SimpleNamespace(module=module, name=name, load=load, arity=arity, shared_limit=48 * 1024)
            loaded.functions[name] = self.new(driver.CUfunction, function)
        return loaded.functions[name]

    def FuncSetAttribute(self, function, attribute, value):
        assert attribute == driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        assert value <= ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
        self.get(driver.CUfunction, function).shared_limit = value

    def running(self, handle, grid, block, shared_bytes, pointers):
        function = self.get(driver.CUfunction, handle)
        assert (*grid[1:], *block[1:]) == (1, 1, 1, 1) and shared_bytes <= function.shared_limit
        assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024 and 8 * function.arity <= 32764
        arguments = [each[0] for each in (ctypes.POINTER(ctypes.c_uint64) * function.arity).from_address(pointers)]
        launch = function.load(KernelThunk(None, function.name, grid[0], block[0], shared_bytes, ()))
        buffers = arguments if function.name in self.get(driver.CUmodule, function.module).kernels else arguments[1:2]

        def run():
            assert int(function.module) in self.objects, "the module was unloaded too early"
            list(map(self.checked, buffers))
            launch(*arguments)

        return run

    def LaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, pointers, extra):
        assert extra == 0
        self.enqueue(stream, self.running(function, (gx, gy, gz), (bx, by, bz), shared_bytes, pointers))

    # Graphs.

    def GraphCreate(self, flags):
        assert flags == 0
        return self.new(driver.CUgraph, Graph())

    def GraphDestroy(self, handle):
        graph = self.get(driver.CUgraph, handle)
        assert not graph.is_body, "a body belongs to its node"
        for each in graph.with_bodies():
            del self.objects[next(number for number, (_, value) in self.objects.items() if value is each)]

    def add_node(self, handle, after, count, work):
        nodes = self.get(driver.CUgraph, handle).nodes
        assert len(after) == count and all(isinstance(each, driver.CUgraphNode) for each in after)
        assert list(map(int, after)) == list(nodes)[-1:], "nodes that are not in a chain may run at the same time"
        nodes[number := next(self.numbers)] = work
        return driver.CUgraphNode(number)

    def GraphAddKernelNode(self, graph, after, count, node):
        grid, block = (node.gridDimX, node.gridDimY, node.gridDimZ), (node.blockDimX, node.blockDimY, node.blockDimZ)
        work = self.running(node.func, grid, block, node.sharedMemBytes, node.kernelParams)
        return self.add_node(graph, after, count, work)

    def GraphAddMemcpyNode(self, graph, after, count, copy, context):
        assert copy.srcMemoryType == copy.dstMemoryType == driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        assert (copy.Height, copy.Depth, int(context)) == (1, 1, CONTEXT) and 0 < copy.WidthInBytes <= self.max_pitch
        work = self.copying(int(copy.dstDevice), int(copy.srcDevice), copy.WidthInBytes)
        return self.add_node(graph, after, count, work)

    def GraphAddMemsetNode(self, graph, after, count, fill, context):
        assert (fill.height, int(context)) == (1, CONTEXT) and 0 < fill.width * fill.elementSize <= self.max_pitch
        work = self.filling(fill.elementSize, int(fill.dst), fill.value, fill.width)
        return self.add_node(graph, after, count, work)

    def GraphAddChildGraphNode(self, graph, after, count, handle):
        child = self.get(driver.CUgraph, handle)
        if child.allocates or child.bodies:
            raise Refusal(Status.CUDA_ERROR_NOT_SUPPORTED)
        return self.add_node(graph, after, count, functools.partial(self.run_nodes, dict(child.nodes)))

    def GraphConditionalHandleCreate(self, handle, context, default, flags):
        assert (int(context), flags) == (CONTEXT, 0)
        graph, value = self.get(driver.CUgraph, handle), ctypes.c_uint32(UNDEFINED)
        graph.conditions[ctypes.addressof(value)] = value
        graph.unused_conditions.add(ctypes.addressof(value))
        return driver.CUgraphConditionalHandle(ctypes.addressof(value))

    def GraphAddNode(self, handle, after, edges, count, node):
        graph, fields = self.get(driver.CUgraph, handle), node.conditional
        assert node.type == driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL and edges is None
        kind, size = Kind(fields.type), fields.size
        most = {Kind.CU_GRAPH_COND_TYPE_WHILE: 1, Kind.CU_GRAPH_COND_TYPE_IF: 2}.get(kind, size)
        assert 1 <= size <= most and int(fields.ctx) == CONTEXT
        graph.unused_conditions.remove(int(fields.handle))
        condition, bodies = graph.conditions[int(fields.handle)], [Graph(is_body=True) for _ in range(size)]
        graph.bodies += bodies
        handles = (ctypes.c_uint64 * size)(*(int(self.new(driver.CUgraph, body)) for body in bodies))
        ctypes.c_uint64.from_address(fields.getPtr() + 16).value = ctypes.addressof(handles)  # phGraph_out.

        def take():
            value, condition.value = condition.value, UNDEFINED
            assert value != UNDEFINED, "the condition was not set"
            return value

        def run(owned=handles):
            if kind == Kind.CU_GRAPH_COND_TYPE_WHILE:
                while take():
                    self.run_nodes(bodies[0].nodes)
            elif (chosen := take() if kind == Kind.CU_GRAPH_COND_TYPE_SWITCH else int(not take())) < size:
                self.run_nodes(bodies[chosen].nodes)

        return self.add_node(handle, after, count, run)

    def run_nodes(self, nodes):
        for work in nodes.values():
            work()

    def GraphInstantiate(self, handle, flags):
        graph = self.get(driver.CUgraph, handle)
        assert not flags and not graph.is_body and not any(each.unused_conditions for each in graph.with_bodies())
        return self.new(driver.CUgraphExec, dict(graph.nodes))

    def GraphLaunch(self, handle, stream):
        self.enqueue(stream, functools.partial(self.run_nodes, self.get(driver.CUgraphExec, handle)))

    def GraphExecDestroy(self, handle):
        self.destroy(driver.CUgraphExec, handle)


class FakeCublas:
    """For f32 only. A product is two kernels, which meet in the workspace. With none, a capture allocates one."""

    def __init__(self, cuda, enums):
        self.cuda, self.Math, self.Operation = cuda, enums.Math, enums.Operation
        self.ComputeType, self.GemmAlgo = enums.ComputeType, enums.GemmAlgo
        self.between_kernels = lambda: None  # What another thread does meanwhile.

    def create(self):
        assert self.cuda.contexts[-1] == CONTEXT and not self.cuda.captures
        if self.cuda.is_full():
            raise RuntimeError("ALLOC_FAILED (3)")
        return SimpleNamespace()

    def destroy(self, handle):
        pass

    def set_stream(self, handle, stream):
        handle.stream, handle.workspace = driver.CUstream(stream), None

    def set_workspace(self, handle, address, nbytes):
        handle.workspace = address, nbytes

    def set_math_mode(self, handle, mode):
        pass

    def gemm_strided_batched_ex_64(self, handle, a_form, b_form, m, n, k, alpha, *rest):
        a, b, beta, c, batches = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13]
        assert [ctypes.c_float.from_address(each).value for each in (alpha, beta)] == [1, 0]
        assert self.cuda.contexts[-1] == CONTEXT

        def matrices(place, rows, columns, form=self.Operation.N):
            (address, _, lead, stride), is_plain = place, form == self.Operation.N
            assert lead >= (rows if is_plain else columns)
            first = np.ctypeslib.as_array((ctypes.c_float * 1).from_address(self.cuda.checked(address)))
            strides = (4 * stride, 4, 4 * lead) if is_plain else (4 * stride, 4 * lead, 4)
            return np.lib.stride_tricks.as_strided(first, (batches, rows, columns), strides)

        partial = (handle.workspace[0], None, m, m * n) if handle.workspace else c

        def multiply():
            matrices(partial, m, n)[:] = matrices(a, m, k, a_form) @ matrices(b, k, n, b_form)

        def finish():
            matrices(c, m, n)[:] = matrices(partial, m, n)

        if self.cuda.is_full():
            raise RuntimeError("ALLOC_FAILED (3)")
        with self.cuda.lock:
            if graph := self.cuda.captures.get(int(handle.stream)):
                graph.allocates |= handle.workspace is None
            self.cuda.enqueue(handle.stream, multiply)
        self.between_kernels()
        with self.cuda.lock:
            self.cuda.enqueue(handle.stream, finish)
