"""The mhlo, lmhlo and hlogpu dialects, declared in Python over MLIR's unregistered ops."""

from mlir import ir
from mlir.dialects._ods_common import _cext

# MLIR hands out our op classes only if it can import a module named after their dialect.
_cext.globals.append_dialect_search_prefix(__name__)

_UPSTREAM_DIALECTS = ["arith", "cf", "func", "gpu", "llvm", "math", "memref", "scf", "vector"]


def create_context() -> ir.Context:
    """A context that can hold a program at any stage."""
    context = ir.Context(load_on_create_dialects=_UPSTREAM_DIALECTS)
    context.allow_unregistered_dialects = True
    context.enable_multithreading(False)  # Passes hold the GIL, so a thread pool only costs.
    return context
