"""Bad input gives an error that names its cause. `test/fuzz/mutations.py` looks for more."""

import io
import os
from pathlib import Path

import mutation_corpus
import mutations
import numpy as np
import pytest
from mlir import ir

import hlokit
from hlokit.dialects.reader import read_module
from hlokit.runtime.serialization import serialize
from hlokit.tools import opt, run

T = "tensor<f32>"


def program(body="", result="%x", before="", type_=T):
    return f"{before}\nfunc.func @main(%x: {type_}) -> {type_} {{\n{body}\nreturn {result} : {type_}\n}}"


def with_attribute(attribute, before=""):
    return program(f'%0 = "mhlo.abs"(%x) {{a = {attribute}}} : ({T}) -> {T}', before=before)


def aliases(count, first, form):
    """In `form`, # stands for the alias before."""
    return f"#a0 = {first}\n" + "".join(f"#a{n + 1} = {form.replace('#', f'#a{n}')}\n" for n in range(count))


def calls(depth, width, wrap=lambda body: body):
    def function(n, body):
        return f"func.func private @f{n}(%x: {T}) -> {T} {{\n{body}\nreturn %x : {T} }}\n"

    def call(n):
        return f"func.call @f{n}(%x) : ({T}) -> {T}\n"

    callees = [function(n, call(n + 1) * width * (n < depth)) for n in range(depth + 1)]
    return program(wrap(call(0)), before="".join(callees))


def in_map(body):
    region = f"^bb0(%a: {T}): {body} stablehlo.return %a : {T}"
    return f'"stablehlo.map"(%x) ({{ {region} }}) {{dimensions = array<i64>}} : ({T}) -> {T}'


def nested(depth, wrap):
    return wrap(depth, nested(depth - 1, wrap)) if depth else ""


def in_fusion(_, body):
    return f'"mhlo.fusion"() ({{ {body} "mhlo.return"() : () -> () }}) : () -> ()\n'


def in_reduce(n, body):
    region = f'^bb0(%a{n}: {T}, %b{n}: {T}): {body} "mhlo.return"(%a{n}) : ({T}) -> ()'
    return f'"mhlo.reduce"(%x, %x) ({{ {region} }}) {{dimensions = array<i64>}} : ({T}, {T}) -> {T}\n'


def kernel(body="", marks="", shared=16, threads=1):
    return f"""module attributes {{gpu.container_module}} {{
      gpu.module @kernels {{
        gpu.func @k(%out: memref<4xi32> {{{marks}}}) kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
          %c0 = arith.constant 0 : index
          {body}
          gpu.return
        }}
      }}
      func.func @main(%out: memref<4xi32> {{lmhlo.params = 0, lmhlo.output_index = 0}}) {{
        %c1 = arith.constant 1 : index
        %threads = arith.constant {threads} : index
        %shared = arith.constant {shared} : i32
        scf.execute_region {{
          gpu.launch_func @kernels::@k blocks in (%c1, %c1, %c1) threads in (%threads, %c1, %c1)
            dynamic_shared_memory_size %shared args(%out : memref<4xi32>)
          scf.yield
        }}
        return
      }}
    }}"""


SHARED = "#gpu.address_space<workgroup>"
VIEW = f"""%all = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
  %view = memref.view %all[%c0][] : memref<?xi8, {SHARED}> to memref<4xi32, {SHARED}>"""
COMPARISON = f"%0 = stablehlo.compare LT, %x, %x : ({T}, {T}) -> f32"
HUGE = "memref<99999999999xf32>"
HUGE_GLOBAL = f"""memref.global constant @g : {HUGE} = dense<1.0>
func.func @main(%out: {HUGE}) {{
  %g = memref.get_global @g : {HUGE}
  "lmhlo.copy"(%g, %out) : ({HUGE}, {HUGE}) -> ()
  return
}}"""
BAD_PROGRAMS = {
    "brackets nest too deeply": [
        with_attribute("[" * 100_000),
        "// A line that ends in a bare return.\r" + with_attribute("[" * 100_000).replace("\n", "\r"),
        with_attribute("#a300", aliases(300, "1", "[#]")),
        program(before=aliases(300, 'loc("a.py":1:1)', "loc(callsite(# at unknown))")),
    ],
    "stands for too many aliases": [with_attribute("#a60", aliases(60, "1", "[#, #]"))],
    "affine expression is too long": [with_attribute(f"affine_map<(d0) -> ({'-' * 200_000}d0)>")],
    "too many dimensions": [program(type_=f"tensor<{'1x' * 100_000}f32>")],
    "too high a dimension": [
        with_attribute(f"#stablehlo.conv<{layout}x[0, i, o]->[b, 0, f]>")
        for layout in ("[b, 140737488355328, f]", "[4000000000, b, f]", "[b, 0xFFFFFFFFFF, f]", "[0xFFFFFFFFFF, b, f]")
    ],
    "tuples nest too deeply": [program(type_="tuple<" * 33 + T + ">" * 33)],
    "64 levels of regions and calls": [program(nested(65, in_fusion)), calls(64, 1), calls(400, 1, in_map)],
    "nests combiners too deeply": [program(nested(5, in_reduce))],
    "1,000,000 ops once calls are inlined": [calls(40, 2), calls(40, 2, in_map)],
    "calls @main recursively": [program(in_map(f"func.call @main(%a) : ({T}) -> {T}"))],
    "repeats one value over more than 1 GiB": [HUGE_GLOBAL],
    "write 'func.func'": ["func @main() { return }"],
    "unsupported op 'mhlo.\ufffddd'": [program('"mhlo.\\A9dd"() : () -> ()')],
    "'hlokit.options' is not a set of options": [f"module attributes {{hlokit.options = [1]}} {{{program()}}}"],
    "complex elements in an attribute": ["module attributes {a.b = dense<(1.0, 2.0)> : tensor<complex<f32>>} {}"],
    ":3:1: error: MLIR crashes on": [with_attribute("array<index: 1>")],
    ":5:1: error: MLIR crashes on": [kernel(f"%0 = vector.shuffle %t, %t [0] : {T}, {T}")],
    "MLIR crashes on": [
        *(
            program(f'"mhlo.broadcast"(%x) <{{broadcast_sizes = dense<0> : tensor<{size}xi64>}}> : ({T}) -> {T}')
            for size in (99_999_999_999, 4_000_000_000)
        ),
        program(f"stablehlo.while() cond {{ {COMPARISON} stablehlo.return %0 : f32 }} do {{ stablehlo.return }}"),
    ],
    "launches @kernels::@gone, which is not defined": [kernel().replace("::@k", "::@gone")],
    "passes other types than its kernel takes": [kernel().replace("memref<4xi32>", "memref<8xi32>", 1)],
    "but a kernel has only": [
        kernel(f"%0 = vector.load %out[%c0] : memref<4xi32>, {type_}") for type_ in ("vector<i32>", "vector<99999xi32>")
    ],
    "is too large for a thread": [kernel("%0 = memref.alloca() : memref<99999999xi32>")],
    "can mark an argument only with": [kernel(marks="llvm.align = -1")],
    "gives 8 bytes of shared memory, but its kernel uses 16": [kernel(VIEW, shared=8)],
    "not its kernel's 'known_block_size'": [kernel(threads=2)],
}


def test_seeded_mutants_show_no_fault(capsys):
    assert mutations.main(["--count", "80"]) == 0, capsys.readouterr().out


@pytest.mark.parametrize("message", BAD_PROGRAMS)
def test_a_bad_program_is_refused_at_a_line(message):
    for text in BAD_PROGRAMS[message]:
        with pytest.raises(hlokit.CompileError, match=r"^<source>:\d+:\d+: ") as raised:
            hlokit.compile(text, "emulator")
        assert message in str(raised.value)


@pytest.mark.parametrize(
    "text", [calls(63, 1), program(nested(4, in_reduce)), program(type_="tuple<" * 32 + T + ">" * 32)], ids=len
)
def test_a_program_at_a_limit_runs(text):
    assert np.asarray(hlokit.compile(text)(np.float32(3))) == 3


def test_no_division_in_a_kernel_ends_the_process():
    body = """%divisor = memref.load %out[%c0] : memref<4xi32>
      %lowest = arith.constant -2147483648 : i32
      %any = arith.divsi %lowest, %divisor : i32
      memref.store %any, %out[%c0] : memref<4xi32>"""
    executable = hlokit.compile(kernel(body), "emulator")
    results = [np.asarray(executable(np.int32([divisor, 1, 2, 3]))).tolist() for divisor in (0, -1, -2)]
    assert results[0][1:] == [1, 2, 3]
    assert results[1:] == [[-(2**31), 1, 2, 3], [2**30, 1, 2, 3]]


def test_bytecode_has_the_same_limits():
    module = read_module(program())
    with module.context:
        attribute = ir.UnitAttr.get()
        for _ in range(300):
            attribute = ir.ArrayAttr.get([attribute])
        module.operation.attributes["a.b"] = attribute
    module.operation.write_bytecode(bytecode := io.BytesIO())
    with pytest.raises(hlokit.CompileError, match=r"^<source>: error: brackets nest too deeply"):
        hlokit.compile(bytecode.getvalue())


def test_bytecode_that_crashes_mlir_is_refused_and_the_next_is_read():
    good = mutation_corpus.bytecode(mutation_corpus.NEGATE, "input")

    def message_for(place):
        try:
            read_module(good[:place] + bytes([good[place] ^ 4]) + good[place + 1 :])
        except hlokit.CompileError as error:
            return error.message
        return ""

    assert any("MLIR crashed on it" in message_for(place) for place in range(20, len(good)))
    assert "mhlo.negate" in str(read_module(good))


X = np.arange(12, dtype=np.float32).reshape(3, 4)
NEGATE = mutation_corpus.NEGATE.decode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("negate.mlir").write_text(NEGATE)
    np.save("x.npy", X)


@pytest.mark.parametrize("dialect", ["mhlo", "stablehlo"])
def test_ordinary_files_read_as_clean_ones(dialect, folder):
    clean = NEGATE.replace("mhlo", dialect)
    located = clean.replace("\n  return", ' loc(callsite("caf\\C3\\A9.py":1:2 at "caf\\E9.py":3:4))\n  return')
    files = {
        "crlf.mlir": clean.replace("\n", "\r\n").encode(),
        "marked.mlir": clean.encode("utf-8-sig"),
        "données 表.mlir": f'// Größe "(<[\n{clean}'.encode(),
        os.fsdecode(b"latin\xe9.mlir"): f"// Größe\n{clean}".encode("latin-1"),
        "located.mlir": located.encode(),
    }
    for name, data in files.items():
        Path(name).write_bytes(data)
        assert str(read_module(Path(name))) == str(read_module(clean))


@pytest.mark.parametrize("written", [lambda x: f'"0x{x.tobytes().hex()}"', lambda x: x.tolist()], ids=["hex", "lists"])
def test_a_large_constant(written):
    values, type_ = np.arange(60_000, dtype=np.int32).reshape(-1, 2), "tensor<30000x2xi32>"
    text = program(f"%c = stablehlo.constant dense<{written(values)}> : {type_}", "%c", type_=type_)
    np.testing.assert_array_equal(hlokit.compile(text)(0 * values), values)


@pytest.mark.parametrize("array", [np.asfortranarray(X), X.astype(">f4")], ids=["fortran", "big-endian"])
def test_npy_files_of_any_order(array, folder):
    np.save("other.npy", array)
    assert run.main(["negate.mlir", "--input", "other.npy", "-o", "y.npy"]) == 0
    np.testing.assert_array_equal(np.load("y.npy"), -X)


@pytest.mark.parametrize(("old", "new"), [(b"}", b" "), (b"'<f4'", b"',f4'"), (b"'shape'", b"['abc']")])
def test_a_damaged_npy_header(old, new, folder, capsys):
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(old, new))
    assert run.main(["negate.mlir", "--input", "x.npy"]) == 1
    assert "'x.npy' is not a usable .npy file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (run, ["negate.mlir", "-o", "kept", "--report", "missing/page.html"]),
        (run, ["negate.mlir", "-o", "missing/y.npy", "--report", "kept"]),
        (run, ["negate.mlir", "--input", "negate.mlir", "--report", "kept"]),
        (opt, ["x.npy", "-o", "kept"]),
    ],
)
def test_a_failed_run_changes_no_file(tool, arguments, folder):
    Path("kept").write_text("as it was")
    before = sorted(Path().iterdir())
    assert tool.main(arguments) == 1
    assert (Path("kept").read_text(), sorted(Path().iterdir())) == ("as it was", before)


def test_a_private_output_stays_private(folder):
    Path("x.npy").chmod(0o600)
    assert run.main(["negate.mlir", "-o", "x.npy"]) == 0
    assert Path("x.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("nul", ["\\00", "\0"], ids=["escaped", "raw"])
def test_a_name_that_starts_with_nul(nul):
    text = f'func.func @main(%x: tensor<i8> {{"{nul}a.b" = 1}}) -> tensor<i8> {{ return %x : tensor<i8> }}'
    assert hlokit.compile(text, donate_argnums=0)(3).item() == 3


def test_a_saved_executable_whose_format_number_is_wiped():
    data = serialize(hlokit.compile(program()).program)
    with pytest.raises(hlokit.FileError, match="no format has the number 0"):
        hlokit.load(data[:8] + bytes(4) + data[12:])
