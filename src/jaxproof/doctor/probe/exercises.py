"""Imports libraries and puts them to a small use, through what they have offered since 2023."""

from __future__ import annotations

import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any


def load(module: str) -> None:
    import_module(module)


def start(framework: str) -> None:
    """JAX loads its plugins, and they their libraries, on the first computation."""
    import_module("jax.numpy" if framework == "jax" else framework).ones(2).sum().item()


def compute() -> dict[str, Any]:
    """On the default device: the error of a jitted function and its gradient against NumPy's."""
    jax, jnp, np = map(import_module, ("jax", "jax.numpy", "numpy"))
    x, w = np.random.RandomState(0).uniform(-0.5, 0.5, (2, 64, 64)).astype("float32")

    def loss(w: Any, x: Any) -> Any:
        return (jnp.tanh(jnp.matmul(x, w, precision="highest")) ** 2).sum()

    value, gradient = jax.jit(jax.value_and_grad(loss))(w, x)
    y = np.tanh(x.astype("float64") @ w)
    pairs = [(value, (y**2).sum()), (gradient, x.T @ (2 * y * (1 - y**2)))]
    errors = [abs(np.asarray(got) - right).max() / abs(right).max() for got, right in pairs]
    return {"backend": jax.default_backend(), "error": float(np.max(errors))}


def use_optax() -> None:
    optax, weights = import_module("optax"), {"w": _array()}
    optimizer = optax.adamw(0.1)
    updates, _ = import_module("jax").jit(optimizer.update)(
        weights, optimizer.init(weights), weights
    )
    optax.apply_updates(weights, updates)


def use_flax() -> None:
    layer = import_module("flax.linen").Dense(
        2, kernel_init=import_module("jax.nn").initializers.ones
    )
    layer.apply(layer.init(import_module("jax.random").PRNGKey(0), _array()), _array())


def use_equinox() -> None:
    equinox = import_module("equinox")
    equinox.filter_jit(equinox.filter_grad(lambda x: x.sum()))(_array())


def use_haliax() -> None:
    haliax = import_module("haliax")
    axis = haliax.Axis("embed", 6)
    haliax.named(_array(), axis).sum(axis)


def save(library: str) -> bool:
    """Whether an array that `library` saves comes back the same."""
    with tempfile.TemporaryDirectory() as folder:
        loaded = _ROUND_TRIPS[library](_array(), Path(folder) / "saved")
        return import_module("numpy").array_equal(loaded, range(6))


def _array() -> Any:
    return import_module("jax.numpy").arange(6, dtype="float32")


def _through_jax(array: Any, path: Path) -> Any:
    jnp = import_module("jax.numpy")
    jnp.save(path, array)
    return jnp.load(path.with_suffix(".npy"))


def _through_safetensors(array: Any, path: Path) -> Any:
    safetensors = import_module("safetensors.numpy")
    safetensors.save_file({"array": import_module("numpy").array(array)}, str(path))
    return safetensors.load_file(str(path))["array"]


def _through_tensorstore(array: Any, path: Path) -> Any:
    ts, spec = import_module("tensorstore"), {"driver": "zarr", "kvstore": f"file://{path}"}
    store = ts.open(spec, create=True, dtype=ts.float32, shape=array.shape).result()
    store.write(import_module("numpy").array(array)).result()
    return ts.open(spec).result().read().result()


def _through_orbax(array: Any, path: Path) -> Any:
    checkpointer = import_module("orbax.checkpoint").PyTreeCheckpointer()
    checkpointer.save(path, {"array": array})
    return checkpointer.restore(path)["array"]


_ROUND_TRIPS = {
    "jax": _through_jax,
    "safetensors": _through_safetensors,
    "tensorstore": _through_tensorstore,
    "orbax-checkpoint": _through_orbax,
}
