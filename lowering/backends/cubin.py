"""From PTX to a cubin, with nvJitLink. It needs neither a GPU nor the CUDA toolkit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cuda.bindings import nvjitlink

from hlokit.errors import CompileError


@dataclass(frozen=True)
class KernelResources:
    registers: int
    stack_bytes: int  # Spilled registers, and arrays that did not fit in any.


@dataclass(frozen=True)
class Cubin:
    data: bytes
    resources: dict[str, KernelResources]


def link(ptx: Sequence[bytes], arch: str) -> Cubin:
    options = [f"-arch={arch}", "-verbose", "-no-cache"]  # Its cache would write to the home folder, and skip the log.
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError:
        raise CompileError(f"the installed nvJitLink does not know the architecture '{arch}'") from None

    def fetch(what: str) -> bytes:
        data = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
        getattr(nvjitlink, f"get_{what}")(linker, data)
        return bytes(data)

    try:
        for text in ptx:
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "hlokit")
        nvjitlink.complete(linker)
        used = re.findall(
            r"for '(\w+)':\s*.*?used (\d+) registers.*?(\d+) stack", fetch("info_log").decode(), re.DOTALL
        )
        return Cubin(fetch("linked_cubin"), {name: KernelResources(int(r), int(s)) for name, r, s in used})
    except nvjitlink.nvJitLinkError:
        raise CompileError(f"nvJitLink rejected the PTX: {fetch('error_log').decode().rstrip(chr(0))}") from None
    finally:
        nvjitlink.destroy(linker)
