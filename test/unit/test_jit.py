"""`hlokit.jit`, against `jax.jit`, and the arrays that it gives."""

import collections
import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import abstract, assert_same, bf16, small_integers

import hlokit

X = small_integers(5)
Pair = collections.namedtuple("Pair", "left right")


def agree(function, *arguments, options=None, **keywords):
    got, want = (jit(function, **options or {})(*arguments, **keywords) for jit in (hlokit.jit, jax.jit))
    assert jax.tree.structure(got) == jax.tree.structure(want)
    jax.tree.map(assert_same, got, want)
    return got


def test_pytrees_keywords_and_unused_arguments():
    def function(pair, unused, *, more, self):
        return {"sum": pair.left + more["a"][0], "pair": Pair(None, [pair.right * self])}

    got = agree(function, Pair(X, jnp.asarray(X + 1)), X[:2], self=2, more={"a": [X], "b": None})
    assert isinstance(got["sum"], hlokit.DeviceArray)
    assert hlokit.jit(lambda: None)() is None


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "how"}])
def test_one_compilation_for_each_shape_type_and_static_value(options):
    @hlokit.jit(**options)
    def function(x, how=1):
        """Its help."""
        return x + len(str(how))

    for x in X, hlokit.to_device(X), jnp.asarray(X):
        assert_same(function(x, 1), X + 1)
    assert function.specialize(abstract(X.shape), 1) is function.specialize(X, 1)
    assert len(function._specializations) == 1 and function.__doc__ == "Its help."
    assert_same(function(X, True), X + 4)
    assert_same(function(X, how="ab"), X + 2)
    assert_same(function(X[:2].astype(np.int8)), X[:2].astype(np.int8) + 1)
    with pytest.raises(hlokit.ArgumentError, match="must be hashable"):
        function(X, [])


def test_a_static_argument_counted_from_the_end():
    agree(lambda *given: given[0][: given[1]], X, 2, options={"static_argnums": [-1]})


@pytest.mark.parametrize("options", [{"donate_argnums": 0}, {"donate_argnames": "state"}])
def test_donation(options):
    step, state = hlokit.jit(lambda state, x: [state[0].at[1].add(x[0])], **options), [hlokit.to_device(X)]
    [result] = step(state, x := hlokit.to_device(X))
    assert result.address == state[0].address and "<donated>" in repr(state[0])
    assert_same(result, jnp.asarray(X).at[1].add(np.asarray(x)[0]))
    with pytest.raises(hlokit.ArgumentError, match="was donated"):
        step(state, x)


def test_python_numbers_are_weak_and_stay_so():
    x = X.astype(bf16)
    got = agree(lambda x, a, b, c, d: (x * a, x * b, a + 1, c, d), x, 1.5, 2, True, 1j)
    scale = hlokit.jit(jnp.multiply)
    assert [scale(x, each).dtype for each in (got[2], jnp.asarray(2.0), np.float64(2))] == [bf16, bf16, np.float64]


def test_the_x64_setting():
    add, wide = hlokit.jit(jnp.add), X.astype(np.float64) / 3
    assert_same(add(wide, 1), wide + 1)
    with jax.enable_x64(False):
        for x in wide, hlokit.to_device(wide):
            assert_same(add(x, 1), wide.astype(np.float32) + 1)
        assert_same(add(hlokit.to_device(np.arange(3)), 1), np.arange(1, 4, dtype=np.int32))
        with pytest.raises(hlokit.ArgumentError, match="does not fit in int32"):
            add(wide, 1 << 40)


def test_typed_keys():
    def function(key):
        return jax.random.split(key), jax.random.bits(key, 3)

    (keys, bits), want = hlokit.jit(function)(key := jax.random.key(7)), function(key)
    assert keys.dtype == key.dtype and (keys == want[0]).all()
    assert_same(bits, want[1])


def test_constants_that_the_function_closes_over():
    table, other, key = small_integers(3000), jnp.arange(3000.0), jax.random.split(jax.random.key(0), 100)
    agree(lambda ids: ((other + table)[ids], other[ids], jax.random.key_data(key)[ids]), np.arange(9))


def test_methods():
    class Model:
        scale = 3

        @hlokit.jit(static_argnums=0)
        def apply(self, x):
            return x * self.scale

    assert_same(Model().apply(X), 3 * X)
    agree(Model.apply.__wrapped__.__get__(Model()), X)


def test_threads_share_one_compilation(monkeypatch):
    made, function = [], hlokit.jit(lambda x: x + 1)
    monkeypatch.setattr(hlokit.jax_function, "compile", lambda text: made.append(1) or hlokit.compile(text))
    with ThreadPoolExecutor(4) as pool:
        for step, result in enumerate(pool.map(lambda step: function(X + step), range(12))):
            assert_same(result, X + step + 1)
    assert len(made) == 1


def test_options_and_locations_reach_the_compiler():
    executable = hlokit.jit(lambda x: x + 1, device="cuda", target="sm_80").specialize(X).executable
    assert executable.program.arch == "sm_80" and "test_jit.py:" in executable.thunks[0].location
    with pytest.raises(hlokit.CompileError, match=r"test_jit\.py:\d+:\d+: error: "):
        hlokit.jit(lambda x: jax.ffi.ffi_call("mine", abstract(X.shape))(x))(X)
    with pytest.raises(hlokit.CompileError):
        hlokit.jit(lambda x: jax.debug.print("{}", x))(X)


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad, hlokit.jit])
def test_under_a_transformation(transform):
    for function in hlokit.jit(jnp.sum), lambda x: hlokit.jit(lambda: x.sum())():
        with pytest.raises(hlokit.ArgumentError, match="cannot run under a JAX transformation"):
            transform(function)(X)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: hlokit.jit(3), "takes a function"),
        (lambda: hlokit.jit(jnp.sin, determinstic=True), "unexpected keyword argument 'determinstic'"),
        (lambda: hlokit.jit(lambda x: x, static_argnames="y"), "static_argnames"),
        (lambda: hlokit.jit(lambda x: x)("text"), "got str; what is not an array must be a static argument"),
        (lambda: hlokit.jit(lambda ref: ref[...])(jax.new_ref(X)), "jax.Ref"),
        (lambda: (lambda ref: hlokit.jit(lambda: ref[...])())(jax.new_ref(X)), "jax.Ref"),
    ],
)
def test_mistakes(wrong, message):
    with pytest.raises(hlokit.ArgumentError, match=message):
        wrong()


def test_without_jax():
    code = "import sys; sys.modules['jax'] = None; import hlokit; hlokit.jit(print)"
    assert b"pip install hlokit[jax]" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr


def test_arrays_act_as_python_values():
    half, count, x = map(hlokit.to_device, (bf16(2.5), np.int8(2), X.astype(np.int32)[:2] * 0))
    assert (float(half), int(half), complex(half), half.item(), f"{half:.2f}") == (2.5, 2, 2.5, 2.5, "2.50")
    assert ("abc"[count], bool(count), len(x), x.size, x.tolist()) == ("c", True, 2, 2, [0, 0])
    assert x.block_until_ready() is jax.block_until_ready(x) is x
    assert repr(x) == f"DeviceArray([0, 0], int32[2], device={x.device.name!r})"
    assert repr(hlokit.to_device(np.zeros(5000))).startswith("DeviceArray(float64[5000]")
    for wrong, array in (bool, x), (float, x), (len, half), (range, half):
        with pytest.raises((TypeError, ValueError)):
            wrong(array)


def test_arrays_compare_by_value():
    six, x = hlokit.to_device(np.float32(6)), hlokit.to_device(X)
    assert [six == 6, six != 6, six < 7, six <= 5, six > 7, six >= six] == [True, False, True, False, False, True]
    assert (x == X).all()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_survives_the_donation_of_its_original(duplicate):
    original = hlokit.jit(lambda n: jnp.full(4, n))(2.0)
    twin = duplicate(original)
    hlokit.jit(lambda x: x.at[0].add(100), donate_argnums=0)(original)
    assert (twin.tolist(), twin.weak_type) == ([2] * 4, True)


def test_a_users_own_context_is_part_of_the_signature():
    scale = jax.make_user_context(1.0)
    function = hlokit.jit(lambda x: x * scale.value)
    assert_same(function(X), X)
    with scale(2.0):
        assert_same(function(X), X * 2)


def test_one_static_argument_under_two_numbers():
    agree(lambda x, scale: x * (scale or 7), X, 2, options={"static_argnums": (1, -1)})


def test_a_callback_is_refused():
    with pytest.raises(hlokit.CompileError, match="callbacks to Python"):
        hlokit.jit(lambda x: jax.debug.print("{}", x))(X)
