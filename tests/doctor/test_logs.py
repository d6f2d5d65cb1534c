"""The rules for logs, without the layer that turns their remedies into commands."""

import random
import textwrap

import pytest

from jaxproof.doctor import examine
from jaxproof.doctor.findings import Remedy
from jaxproof.doctor.logs import Log
from jaxproof.doctor.logs.messages import known_messages
from jaxproof.doctor.versions import Versions

SITE = "/v/lib/site-packages"
CUDNN = (
    "E1 cuda_dnn.cc:1] Loaded runtime CuDNN library: {} but source was compiled with: {}.  CuDNN"
)
DNN_FAILED = "XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed."
FELL_BACK = (
    "An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed."
)
OLD_CHECK = "Found {} version {}, but JAX was built against version {}, which is newer."
OUTDATED = (
    "RuntimeError: Outdated {} installation found.\nVersion JAX was built against: {}\n"
    "Minimum supported: {}\nInstalled version: {}\n"
)
NO_WHEEL = "ERROR: Could not find a version that satisfies the requirement {} (from versions: {})"


def traceback(error, *frames, source="call()"):
    """A frame is a path in site-packages, and then its function if that is not `f`."""
    lines = ["Traceback (most recent call last):", '  File "/home/u/run.py", line 1, in <module>']
    for path, _, function in (frame.partition(" ") for frame in frames):
        lines.append(f'  File "{SITE}/{path}", line 1, in {function or "f"}')
    return "\n".join([*lines, f"    {source}", error, ""])


def causes(text, **known):
    versions = {name.replace("_", "-"): version for name, version in known.items()}
    return Log(text).causes(Versions(versions))


@pytest.mark.parametrize(
    ("error", "source", "wanted"),
    [
        ("AttributeError: jax.device_put_replicated is deprecated; use", "", "jax<0.10.0"),
        ("AttributeError: jnp.trapz is deprecated; use jnp.trapezoid", "", "jax<0.4.24"),
        ("AttributeError: module 'jax' has no attribute 'tree_leaves'", "", "jax<0.6.0"),
        ("AttributeError: module 'jax' has no attribute 'shard_map'", "", "jax>=0.6.1"),
        ("ModuleNotFoundError: No module named 'jax.tree'", "", "jax>=0.4.25"),
        ("ModuleNotFoundError: No module named 'jaxlib.xla_extension'", "", "jax<0.6.1"),
        ("ImportError: cannot import name 'pjit_p' from 'jax._src.pjit'", "", "jax<0.7.0"),
        ("AttributeError: Unrecognized config option: jax_spmd_mode", "", "jax<0.6.1"),
        ("AttributeError: 'EvalTrace' object has no attribute 'sublevel'", "", "jax<0.4.36"),
        ("AttributeError: 'Config' object has no attribute 'define_enum_state'", "", "jax<0.4.25"),
        (
            "TypeError: clip() got an unexpected keyword argument 'a_max'",
            "jnp.clip(x)",
            "jax<0.10.0",
        ),
        (
            "AttributeError: wraps was deprecated in JAX v0.6.0 and removed in JAX v0.7.0",
            "",
            "jax<0.7.0",
        ),
        ("AttributeError: jax.core.unmeasured was removed in JAX v9.1.0.", "", "jax<9.1.0"),
        ("ModuleNotFoundError: No module named 'jax.numpy'", "", "jax>=0.4.20"),
    ],
)
def test_a_missing_name_says_which_jax_has_it(error, source, wanted):
    (found,) = causes(traceback(error, "mine/a.py", source=source))
    assert (found.id, found.packages, found.involved) == ("missing-name", ("mine",), ("jax",))
    assert found.remedy.install == (wanted,)


@pytest.mark.parametrize(
    ("known", "wanted"),
    [
        ({}, "jax>=0.4.36,<0.10.0"),
        ({"jax": "0.4.30"}, "jax>=0.4.36,<0.10.0"),
        ({"jax": "0.12.1"}, "jax<0.10.0"),
    ],
)
def test_the_installed_jax_tells_on_which_side_of_a_name_it_is(known, wanted):
    error = "AttributeError: module 'jax.core' has no attribute 'set_current_trace'"
    (found,) = causes(traceback(error, "mine/a.py"), **known)
    assert found.remedy.install == (wanted,)


@pytest.mark.parametrize(
    ("name", "lead"),
    [
        ("tree_flatten", "jax.tree_util.tree_flatten."),
        ("api", "Nor has any JAX"),
        ("extend", "`import jax.extend`"),
    ],
)
def test_the_users_own_code_gets_a_lead(name, lead):
    (found,) = causes(traceback(f"AttributeError: module 'jax' has no attribute '{name}'"))
    assert (found.packages, lead in found.text) == (("jax",), True)


@pytest.mark.parametrize(
    "error",
    [
        "AttributeError: arr.device_buffer has been deprecated. Use arr.addressable_data(0)",
        "ValueError: Passing complex start/stop/step to jnp.arange is no longer supported",
        "TypeError: shard_map() got an unexpected keyword argument 'check_rep'",
    ],
)
def test_a_use_that_jax_has_withdrawn_blames_the_library(error):
    (found,) = causes(traceback(error, "flax/a.py", "jax/_src/array.py"))
    assert (found.id, found.packages) == ("missing-name", ("flax",))


@pytest.mark.parametrize(
    ("before", "known", "blamed"),
    [
        (">>> import numpyro\n", {}, "numpyro"),
        ("", {"numpyro": "0.18.0", "flax": "0.11.0"}, "numpyro"),
        ("", {"optax": "0.2.5", "flax": "0.11.0"}, "jax"),
        ("", {}, "jax"),
    ],
)
def test_without_frames_a_library_is_blamed_only_if_the_rest_points_to_it(before, known, blamed):
    error = "ImportError: cannot import name 'pjit_p' from 'jax.experimental.pjit'"
    assert [each.packages for each in causes(before + error, **known)] == [(blamed,)]


def test_an_argument_is_a_librarys_fault_only_if_the_library_wrote_it():
    error = "TypeError: Data.__init__() got an unexpected keyword argument 'contact'"
    (found,) = causes(traceback(error, "brax/pipeline.py", source="Data(contact=c)"))
    assert found.packages == ("brax",)
    assert causes(traceback(error, "brax/pipeline.py", source="Data(**options)")) == []


def test_a_list_whose_jax_has_the_name_is_doubted():
    error = "AttributeError: module 'jax' has no attribute 'tree_leaves'"
    (found,) = causes(traceback(error, "mine/a.py"), jax="0.4.30")
    assert (found.packages, "another environment" in found.text) == (("mine",), True)


@pytest.mark.parametrize(
    ("frame", "module", "kind"),
    [
        ("jax/_src/lib/__init__.py <module>", "jaxlib.xla_client", "jaxlib-mismatch"),
        ("jax_plugins/xla_cuda13/__init__.py", "jaxlib.xla_client", "cuda13-plugin-mismatch"),
        ("jax_plugins/xla_rocm60/__init__.py", "jax._src.lib", "rocm60-plugin-mismatch"),
    ],
)
def test_a_name_that_one_of_jaxs_own_parts_misses_is_a_mismatch(frame, module, kind):
    error = f"AttributeError: module '{module}' has no attribute 'novelty'"
    log = traceback(error, "flax/a.py", frame) + (FELL_BACK if "plugin" in kind else "")
    assert [each.id for each in causes(log)] == [kind]


@pytest.mark.parametrize(
    ("frames", "blamed"),
    [
        (["numpyro/__init__.py <module>", "numpyro/a.py"], "numpyro"),
        (["mine/__init__.py <module>", "jax/_src/api.py"], "mine"),
        (["mine/__init__.py <module>", "flax/a.py <module>", "attr/b.py"], "flax"),
    ],
)
def test_an_unknown_failure_of_an_import_names_the_package(frames, blamed):
    (found,) = causes(traceback("ValueError: something new", *frames))
    assert (found.id, found.packages) == ("import-failed", (blamed,))


@pytest.mark.parametrize(
    "log",
    [
        traceback("TypeError: add got incompatible shapes: (2,), (3,).", "flax/a.py", "jax/b.py"),
        traceback(
            "jax.errors.UnexpectedTracerError: Encountered an unexpected tracer.", "jax/b.py"
        ),
        traceback("AttributeError: 'ArrayImpl' object has no attribute 'numpy'", "flax/a.py"),
        traceback("AttributeError: DynamicJaxprTracer has no attribute cuda", "jax/_src/core.py"),
        traceback("AttributeError: 'NoneType' object has no attribute 'shape'", "optax/a.py"),
        traceback(
            "TypeError: jit() got an unexpected keyword argument 'statc'", source="jax.jit(f)"
        ),
        traceback("TypeError: clip() got an unexpected keyword argument 'a_max'", "pandas/a.py"),
        traceback("AttributeError: 'Config' object has no attribute 'learning_rate'", "flax/a.py"),
        traceback("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", "jax/b.py"),
        traceback("ValueError: bad flag", "levanter/__main__.py <module>", "jax/b.py"),
        traceback("ValueError: The argument `how` has been removed.", "pandas/a.py"),
        traceback("KeyboardInterrupt", "flax/__init__.py <module>"),
        traceback("ValueError: something new", "pandas/__init__.py <module>"),
        "DeprecationWarning: jax.core.gone was removed in JAX v0.9.0, and this is a stand-in.",
        "INFO:jax:Unable to initialize backend 'rocm': module 'jaxlib.xla_extension'"
        " has no attribute 'GpuAllocatorConfig'\nINFO:jax:Unable to initialize "
        "backend 'tpu': INTERNAL: Failed to open libtpu.so: libtpu.so: cannot open shared object",
        "2025-01-01: E external/local_xla/xla/cuda_driver.cc:152] failed call to cuInit: UNKNOWN",
    ],
)
def test_a_users_mistake_or_a_healthy_runs_noise_is_no_fault(log):
    assert causes(log) == []


MESSAGES = {
    "RuntimeError: This version of jaxlib was built using AVX instructions": "cpu-lacks-avx",
    "ImportError: DLL load failed while importing _jax: in jaxlib": "windows-runtime-missing",
    f"version `GLIBC_2.27' not found (required by {SITE}/jaxlib/a.so)": "system-library-too-old",
    "kernel version 535.86.10 does not match DSO version 535.104.5": "driver-mismatch",
    "CUDA driver version is insufficient for CUDA runtime version": "driver-too-old",
    "the provided PTX was compiled with an unsupported toolchain": "driver-older-than-ptxas",
    "operation cuInit(0) failed: Unknown CUDA error 303; cuGetErrorName": "driver-not-loaded",
    "failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY": "fabric-manager-not-running",
    "cuDevicePrimaryCtxRetain: CUDA_ERROR_OUT_OF_MEMORY: out of memory": "gpu-in-use",
    "failed call to cuInit: CUDA_ERROR_NOT_INITIALIZED": "gpu-forked",
    "operation cuInit(0) failed: CUDA_ERROR_NO_DEVICE": "gpu-not-visible",
    "failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error": "driver-not-working",
    "ptxas fatal   : Value 'sm_70' is not defined for option 'gpu-name'": "gpu-too-old",
    "ptxas fatal   : Value 'sm_90a' is not defined for option 'gpu-name'": "ptxas-too-old",
    "XlaRuntimeError: INTERNAL: libdevice not found at ./libdevice.10.bc": "ptxas-missing",
    "XlaRuntimeError: CUDA_ERROR_NO_BINARY_FOR_GPU": "no-kernel-image",
    "ABORTED: The TPU is already in use by process with pid 7.": "tpu-in-use",
    "TPU initialization failed: open(/dev/accel0): Operation not permitted": "tpu-not-permitted",
    "RuntimeError: Pallas TPU requires a recent libtpu version (at least": "libtpu-mismatch",
    "RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so": (
        "tpu-without-libtpu"
    ),
    "UNKNOWN: TPU initialization failed: No jellyfish device found.": "tpu-not-found",
    "As of JAX 0.4.0, JAX only supports TPU VMs": "tpu-driver-removed",
    "UNIMPLEMENTED: default_memory_space is not supported.": "metal-plugin-mismatch",
    "error: failed to legalize operation 'mhlo.cholesky'": "metal-unsupported-operation",
    "error: current mps dialect version is 1.0.0, can't parse version 2": "metal-needs-newer-macos",
    "Program with .target 'sm_90a' cannot be compiled to future architecture": "gpu-newer-than-jax",
    "register_custom_call_target(): incompatible function arguments.": "cuda12-plugin-mismatch",
    "rocm_plugin_extension is not found.": "rocm-plugin-mismatch",
    "ValueError: No AMD GPUs were found, skipping ROCm plugin": "rocm-not-working",
    "No FFI handler registered for cusolver_getrf_ffi on a platform CUDA": "cuda12-plugin-mismatch",
    "No FFI handler registered for lapack_sgetrf_ffi on a platform Host": "jaxlib-mismatch",
    "No FFI handler registered for te_gemm on a platform CUDA": "extension-mismatch",
    "NCCL operation ncclGroupEnd() failed: unhandled system error": "nccl-failed",
    DNN_FAILED: "dnn-initialization-failed",
    "operation gpusolverDnCreate(&handle) failed: cuSolver internal error": "cuda-handle-failed",
    "INTERNAL: no supported devices found for platform CUDA": "gpu-not-used",
    "RuntimeError: Unknown backend: 'gpu' requested, but no platforms": "gpu-without-plugin",
    "RuntimeError: Unable to load cuPTI. Is it installed?": "library-does-not-load",
    "failed: The cuSPARSE library was not found.": "library-does-not-load",
    NO_WHEEL.format("jaxlib", "none"): "no-matching-wheel",
}
WITHOUT_A_FALLBACK = {
    "Backend 'gup' is not in the list of known backends: ['cpu'].": "platform-unavailable",
    "TPU backend initialization is taking more than 60.0 seconds.": "tpu-waits-for-hosts",
}


def test_each_message_is_one_finding_whatever_follows_it():
    samples = MESSAGES | WITHOUT_A_FALLBACK
    assert {each.id for each in known_messages()} <= set(samples.values())
    for text, kind in samples.items():
        assert [each.id for each in causes(text)] == [kind], text
    for text, kind in MESSAGES.items():
        if kind != "no-matching-wheel" and not kind.startswith("tpu-without"):
            assert [each.id for each in causes(f"{FELL_BACK}\n{text}\n{FELL_BACK}")] == [kind], text


@pytest.mark.parametrize(
    ("log", "wanted"),
    [
        (CUDNN.format("9.10.1", "9.13.1"), "nvidia-cudnn-cu12>=9.13.1,<10"),
        (CUDNN.format("9.10.1", "9.12.0"), "nvidia-cudnn-cu13>=9.12.0,<10"),
        (CUDNN.format("9.1.0", "8.9.6"), "nvidia-cudnn-cu12>=8.9.6,<9"),
        (OLD_CHECK.format("cuDNN", 8700, 8800), "nvidia-cudnn-cu11>=8.8.0,<9"),
        (OLD_CHECK.format("CUDA", 12010, 12020), "nvidia-cuda-runtime-cu12>=12.2,<13"),
        (OLD_CHECK.format("cuSOLVER", 11405, 11502), "nvidia-cusolver-cu12>=11.5.2,<12"),
        (OUTDATED.format("cuBLAS", 120304, 120100, 120002), "nvidia-cublas-cu12>=12.1.0,<13"),
        (OUTDATED.format("cuDNN", 90800, 908, 90501), "nvidia-cudnn-cu12>=9.8.0,<10"),
        ("jax_plugins.xla_cuda13\nFailed to launch ptxas", "nvidia-cuda-nvcc"),
        (NO_WHEEL.format("jaxlib==0.4.7", "0.4.30, 0.6.2"), "jax==0.4.30"),
        (NO_WHEEL.format("jaxlib==0.3.25+cuda11.cudnn82", "0.4.30"), "jax[cuda12]>=0.4.30"),
    ],
)
def test_a_remedy_asks_for_what_the_log_asks_for(log, wanted):
    (found,) = causes(log)
    assert found.remedy.install[0] == wanted


@pytest.mark.parametrize(
    ("log", "remedy"),
    [
        ("old 0.2 requires jax[cpu]<=0.4.20,>=0.3.2, but you have jax 0.4.24", {"upgrade": "old"}),
        ("new 2.0 requires jax>=0.5.1, but you have jax 0.4.24", {"install": "jax>=0.5.1"}),
        (
            "The conflict is caused by:\n    new 2.0 depends on jax>=0.5.1\n"
            "    old 0.2 depends on jax<0.4.24 and >=0.4.1",
            {"upgrade": "old"},
        ),
        ("No solution found\nBecause old==0.2 depends on jax==0.4.1 and you", {"upgrade": "old"}),
        ("Because old (0.2) depends on jax (<0.5), version solving failed.", {"upgrade": "old"}),
    ],
)
def test_an_installers_conflict_blames_the_package_with_the_bound(log, remedy):
    (found,) = causes(log)
    assert found.remedy == Remedy(**{verb: (each,) for verb, each in remedy.items()})


def test_pytests_margin_hides_no_number():
    log = textwrap.indent(OUTDATED.format("cuDNN", 90100, 90100, 8907), "E   ")
    assert causes(log)[0].remedy.install == ("nvidia-cudnn-cu12>=9.1.0,<10",)


def test_torch_is_blamed_for_a_cudnn_only_if_it_can_have_brought_it():
    log = OLD_CHECK.format("cuDNN", 8700, 8800)
    assert "torch" in causes(log, torch="2.1.2")[0].packages
    assert "torch" not in causes(log, torch="2.1.2+cpu")[0].packages
    assert "torch" not in causes(log.replace("8700", "8600"), torch="2.1.2")[0].packages


def test_an_old_python_is_named_where_it_holds_jax_back():
    error = "AttributeError: module 'jax' has no attribute 'shard_map'"
    (found,) = causes(traceback(error, "mine/a.py").replace("/lib/", "/lib/python3.9/"))
    assert "0.4.30 is the last JAX for Python 3.9" in found.text
    assert (found.remedy.install, "--python 3.12" in found.remedy.run) == ((), True)
    (found,) = causes(NO_WHEEL.format("jax>=0.7", "0.4.30, 0.6.2"))
    assert "0.6.2 is the last for Python 3.10" in found.text


def test_a_log_states_what_is_installed_and_not_what_is_asked_for():
    log = Log(
        "$ pip install optax==0.1.0\nCollecting chex==0.1.1\nloss 0.25\njax:    0.4.20\n"
        "jaxlib: 0.4.20\nflax     0.8.0\nnumpy==1.26.4\n"
        "Requirement already satisfied: scipy>=1.9 in ./v (from jax) (1.12.0)\n"
        "Successfully installed jax-0.6.2 ml_dtypes-0.5.1\n"
        "/opt/conda/envs/a/lib/python3.11/site-packages/jax/a.py"
    )
    assert log.stated_versions == {
        **{"python": "3.11.*", "jax": "0.6.2", "jaxlib": "0.4.20", "flax": "0.8.0"},
        **{"numpy": "1.26.4", "scipy": "1.12.0", "ml-dtypes": "0.5.1"},
    }
    assert (log.in_conda, Log(f"{SITE}/jax/a.py").in_conda) == (True, False)


# Each is one fault: its log, and a list that has the same fault.
FAULTS = [
    (
        traceback("AttributeError: module 'jax' has no attribute 'linear_util'", "haiku/a.py"),
        "jax==0.4.25 jaxlib==0.4.25 dm-haiku==0.0.10",
    ),
    (
        traceback(
            "ImportError: cannot import name 'pjit_p' from 'jax.experimental.pjit'", "numpyro/a.py"
        ),
        "jax==0.7.0 jaxlib==0.7.0 numpyro==0.18.0",
    ),
    (
        traceback("ValueError: something new", "equinox/__init__.py <module>"),
        "jax==0.4.34 jaxlib==0.4.34 equinox==0.11.4",
    ),
    (f"{CUDNN.format('9.5.1', '9.8.0')}\n{DNN_FAILED}", "jax[cuda12]==0.6.2 torch==2.7.0"),
    (DNN_FAILED, "jax[cuda12]==0.6.2 nvidia-cudnn-cu12==9.5.1.17"),
    (FELL_BACK, "jax[cuda12_pip]==0.6.2"),
    ("WARNING: jax 0.4.13 does not provide the extra 'cuda12'", "jax[cuda12]==0.4.13"),
    (
        "No FFI handler registered for cusolver_getrf_ffi on a platform CUDA",
        "jax==0.6.2 jaxlib==0.6.2 jax-cuda12-plugin==0.6.0",
    ),
    (
        traceback("AttributeError: module 'jaxlib.a' has no attribute 'b'", "jax/a.py <module>"),
        "jax==0.6.2 jaxlib==0.5.0",
    ),
    (
        traceback("AttributeError: module 'scipy.linalg' has no attribute 'tril'", "jax/a.py"),
        "jax==0.4.23 jaxlib==0.4.23 scipy==1.13.0",
    ),
    (
        "Exception: data did not match any variant of untagged enum ModelWrapper",
        "tokenizers==0.19.1",
    ),
]


SOUND = "jax==0.6.2 jaxlib==0.6.2 scipy==1.15.3 tokenizers==0.22.0"  # It rules out several causes.


def test_a_log_with_a_list_gives_no_less_than_either_and_one_error_for_one_fault(tmp_path):
    log, pins = tmp_path / "log", tmp_path / "list"

    def errors(**given):
        return [
            each for each in examine(**given, offline=True).findings if each.severity == "error"
        ]

    def blamed(findings):
        return {name for each in findings for name in each.packages}

    chance = random.Random(0)
    for text, own in FAULTS:
        log.write_text(text)
        from_log = errors(explain=log)
        assert len(from_log) == 1, text
        others = [each[1].split() for each in chance.sample(FAULTS, 2)]
        partial = chance.sample(others[0], chance.randint(1, len(others[0])))
        for listed in (own.split(), partial, others[1], SOUND.split()):
            pins.write_text("\n".join(listed))
            from_list, both = errors(requirements=pins), errors(requirements=pins, explain=log)
            assert max(len(from_list), 1) <= len(both) <= len(from_list) + 1, (text, listed)
            assert blamed(from_list) <= blamed(both), (text, listed)
            assert any("Seen: " in each.message for each in both), (text, listed)
            if listed == own.split():
                assert len(both) == 1, text
