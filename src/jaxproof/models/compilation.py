"""XLA's options for whatever runs a model.

They are given to each `jax.jit`, and never put in XLA_FLAGS, so the rest of a user's program
compiles as it would without us.
"""

import os

CompilerOptions = dict[str, bool | int | str]


def compiler_options(platform: str, devices: int = 1, *, deterministic: bool) -> CompilerOptions:
    """For `devices` of a platform as JAX names it. A CPU and a TPU are deterministic already."""
    options: CompilerOptions = {}
    if platform == "cpu":  # This spares a copy of the optimizer's state before its update.
        options = {"xla_cpu_copy_insertion_use_region_analysis": True}
    elif platform in ("gpu", "cuda"):
        options = _for_gpus(devices, deterministic)
    # A compilation's options would override the user's own flags.
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in flags}


def _for_gpus(devices: int, deterministic: bool) -> CompilerOptions:
    options: CompilerOptions = {
        # cuBLAS adds a residual or an adapter's update within the matmul, and Triton doesn't.
        "xla_gpu_enable_triton_gemm": False,
        # Merging the query's, key's and value's matmuls copies their weights and their results.
        "xla_gpu_dot_merger_threshold_mb": 0,
        # Triton's LayerNorm kernels move more bytes, and double the time to compile GPT-2.
        "xla_disable_hlo_passes": "triton-softmax-rewriter",
    }
    if devices > 1:  # Overlap the collectives with the matmuls.
        options["xla_gpu_enable_latency_hiding_scheduler"] = True
    if deterministic:  # No atomic additions, and no kernels that are picked by timing them.
        options["xla_gpu_deterministic_ops"] = True
    return options
