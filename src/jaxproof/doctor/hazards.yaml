# Known failures of JAX environments that the ecosystem's table doesn't show, or has no remedy for.
# docs/troubleshooting.md explains the fields.
# After an edit to a remedy or a reproduction, run `./nox -s hazards -- ID`.

hazards:
  # jax and jaxlib

  - id: jaxlib-newer-than-jax
    problem: jaxlib is newer than jax, and jax refuses to import.
    when: {jaxlib: ">{jax}", jax: "<{jaxlib}"}  # The second spares X.dev beside jaxlib X.
    blame: [jax, jaxlib]
    symptoms:
      - >-
        jaxlib version (?P<jaxlib>[\d.]*\d)\S* is newer than and incompatible with jax version
        (?P<jax>[\d.]*\d)
    # jax moves up, since the oldest jaxlib wheels are gone and a plugin has to match jaxlib.
    remedy: {install: ["jax=={jaxlib}"]}
    source: https://github.com/jax-ml/jax/issues/17638
    reproduction:
      python: "3.11"
      date: 2024-08-07
      install: [jax==0.4.20, jaxlib==0.4.31, "numpy<2"]
      script: import jax

  - id: jaxlib-too-old
    problem: jaxlib is older than this jax accepts, and jax refuses to import.
    when:  # Each release that raised _minimum_jaxlib_version.
      - {jax: ">=0.4.2", jaxlib: "<0.4.1"}
      - {jax: ">=0.4.3", jaxlib: "<0.4.2"}
      - {jax: ">=0.4.5", jaxlib: "<0.4.4"}
      - {jax: ">=0.4.7", jaxlib: "<0.4.6"}
      - {jax: ">=0.4.8", jaxlib: "<0.4.7"}
      - {jax: ">=0.4.12", jaxlib: "<0.4.11"}
      - {jax: ">=0.4.15", jaxlib: "<0.4.14"}
      - {jax: ">=0.4.21", jaxlib: "<0.4.19"}
      - {jax: ">=0.4.25", jaxlib: "<0.4.20"}
      - {jax: ">=0.4.27", jaxlib: "<0.4.23"}
      - {jax: ">=0.4.28", jaxlib: "<0.4.27"}
      - {jax: ">=0.4.31", jaxlib: "<0.4.30"}
      - {jax: ">=0.4.32", jaxlib: "<0.4.32"}
      - {jax: ">=0.4.33", jaxlib: "<0.4.33"}
      - {jax: ">=0.4.34", jaxlib: "<0.4.34"}
      - {jax: ">=0.4.36", jaxlib: "<0.4.36"}
      - {jax: ">=0.4.38", jaxlib: "<0.4.38"}
      - {jax: ">=0.5.0", jaxlib: "<0.5.0"}
      - {jax: ">=0.5.1", jaxlib: "<0.5.1"}
      - {jax: ">=0.5.3", jaxlib: "<0.5.3"}
      - {jax: ">=0.6.0", jaxlib: "<0.6.0"}
      - {jax: ">=0.6.1", jaxlib: "<0.6.1"}
      - {jax: ">=0.6.2", jaxlib: "<0.6.2"}
      - {jax: ">=0.7.0", jaxlib: "<0.7.0"}
      - {jax: ">=0.7.1", jaxlib: "<0.7.1"}
      - {jax: ">=0.7.2", jaxlib: "<0.7.2"}
      - {jax: ">=0.8.0", jaxlib: "<0.8.0"}
      - {jax: ">=0.8.1", jaxlib: "<0.8.1"}
      - {jax: ">=0.8.2", jaxlib: "<0.8.2"}
      - {jax: ">=0.9.0", jaxlib: "<0.9.0"}
      - {jax: ">=0.9.0.1", jaxlib: "<0.9.0.1"}
      - {jax: ">=0.9.1", jaxlib: "<0.9.1"}
      - {jax: ">=0.9.2", jaxlib: "<0.9.2"}
      - {jax: ">=0.10.0", jaxlib: "<0.10.0"}
      - {jax: ">=0.10.1", jaxlib: "<0.10.1"}
      - {jax: ">=0.11.0", jaxlib: "<0.11.0"}
      - {jax: ">=0.11.1", jaxlib: "<0.11.1"}
      - {jax: ">=0.11.2", jaxlib: "<0.11.2"}
      - {jax: ">=0.12.1", jaxlib: "<0.12.1"}
      - {jax: ">=0.12.2", jaxlib: "<0.12.2"}
    blame: [jaxlib]
    symptoms:
      - jaxlib is version (?P<jaxlib>[\d.]*\d)\S*, but this version of jax requires version
    # Some releases of jax have no jaxlib of their own. `jax<=` keeps jax, and brings its plugin.
    remedy: {install: ["jax<={jax}", "jaxlib>{jaxlib},<={jax}"]}
    source: https://github.com/jax-ml/jax/blob/jax-v0.11.0/jax/_src/lib/__init__.py
    reproduction:
      python: "3.11"
      date: 2025-03-10
      install: [jax==0.4.38, jaxlib==0.4.38]
      then: [pip install --no-deps jax==0.5.2]
      script: import jax

  - id: jax-0-4-32-yanked
    severity: warning
    problem: >-
      JAX 0.4.32 was yanked: its libtpu corrupts data in jobs on several TPU slices, and its float64
      tanh is inaccurate on the CPU.
    when: {jax: "==0.4.32"}
    blame: [jax, libtpu-nightly]
    remedy: {install: [jax==0.4.33]}
    source: https://github.com/jax-ml/jax/blob/jax-v0.11.0/CHANGELOG.md
    not_reproduced: The corruption needs several TPU slices.

  - id: jax-cuda-extra-unknown
    problem: >-
      This JAX has no such extra, so the installer only warned and left it without a GPU backend.
      JAX 0.6.0 removed cuda12_pip, and 0.4.26 the CUDA 11 extras. cuda12 came with 0.4.22, and
      cuda13 with 0.7.0.
    when:
      - {jax: "<0.4.22", "jax[cuda12]": any}
      - {jax: "<0.7.0", "jax[cuda13]": any}
      - {jax: ">=0.6.0", "jax[cuda12-pip]": any}
      - {jax: ">=0.4.26", "jax[cuda11-pip]": any}
      - {jax: ">=0.4.26", "jax[cuda11-local]": any}
    blame: [jax]
    symptoms:
      - jax \S+ does not provide the extra '(cuda|gpu)
      - package `jax==\S+` does not have an extra named `(cuda|gpu)
    remedy: {install: ["jax[cuda12]>=0.4.30"]}
    covers: [gpu-without-plugin]
    source: https://github.com/jax-ml/jax/issues/17634
    not_reproduced: The message is the installer's, and only a GPU shows the loss.

  - id: jax-imported-after-failing
    problem: >-
      An earlier `import jax` failed in this process, and left it half imported. Importing it in a new
      process shows the real error.
    blame: [jax]
    symptoms:
      - module 'jax' (from '[^']+' )?has no attribute '(version|_src)'
    remedy: {run: jaxproof doctor --python python}
    source: https://github.com/google-research/google-research/issues/2213
    not_reproduced: It only follows another failure, which has a remedy of its own.

  - id: xla-flag-removed
    problem: >-
      XLA_FLAGS holds a flag that this XLA does not know, and XLA then ends the process. Flags are
      removed from one release to the next.
    blame: [jaxlib]
    symptoms:
      - Unknown flags? in XLA_FLAGS
    remedy: {run: unset XLA_FLAGS}
    source: https://github.com/jax-ml/jax/issues/25430
    reproduction:
      python: "3.11"
      date: 2025-07-01
      install: [jax==0.6.2]
      then: [export XLA_FLAGS=--xla_gpu_enable_async_collectives=true]
      script: |
        import jax.numpy as jnp
        print(jnp.ones(2).sum())

  # The CUDA plugins

  - id: cuda-plugin-left-behind
    problem: >-
      The CUDA plugin is left over from another JAX, and crashes this one even on the CPU. Without
      a GPU, uninstalling jax-cuda12-plugin and jax-cuda12-pjrt is enough.
    when:
      - {jaxlib: ">=0.5.3", jax-cuda12-plugin: "<=0.5.0"}  # These three segfault.
      - {jaxlib: ">=0.5.3", jax-cuda12-pjrt: "<=0.5.0"}
      - {jaxlib: "==0.4.28", jax-cuda12-plugin: ">=0.4.32,<=0.4.38"}
      - {jaxlib: ">=0.4.32,<0.5.3", jax-cuda12-plugin: "<0.4.32"}  # These two fail on import.
      - {jaxlib: ">=0.4.28,<0.5.3", jax-cuda12-plugin: ">=0.8.0"}
    blame: [jax-cuda12-plugin, jax-cuda12-pjrt]
    symptoms:
      - JAX plugin jax_cuda12_plugin version (0\.4\.\d+|0\.5\.0) is installed, but it is not
      - module 'jax_cuda12_plugin\._triton' has no attribute 'get_arch_details'
      - module 'jax_cuda12_plugin\._sparse' has no attribute 'sparse_supported'
    remedy: {install: ["jax[cuda12]=={jax}"]}
    covers: [cuda12-plugin-mismatch, crash, gpu-without-plugin]
    source: https://github.com/jax-ml/jax/issues/24901
    reproduction:
      python: "3.13"
      date: 2026-12-24
      install: [jax==0.12.1, jaxlib==0.12.1, jax-cuda12-plugin==0.4.38]
      script: |
        import jax.numpy as jnp
        print(jnp.ones(2).sum())

  - id: cuda12-plugin-mismatch
    problem: >-
      jaxlib and the two wheels of its CUDA 12 plugin are not of one release. The CPU works, but on
      a GPU the plugin may fail to start, or lack kernels such as those for linear algebra.
    when:
      - {jaxlib: "!=0.4.34", jax-cuda12-plugin: "!={jaxlib}"}
      # jax[cuda12]==0.4.35 itself installs plugin 0.4.35 beside jaxlib 0.4.34.
      - {jaxlib: "==0.4.34", jax-cuda12-plugin: "!=0.4.34,!=0.4.35"}
      - {jax-cuda12-pjrt: "!={jax-cuda12-plugin}"}
    blame: [jax-cuda12-plugin, jax-cuda12-pjrt]
    symptoms:
      - JAX plugin jax_cuda12_plugin version \S+ is installed, but it is not compatible
      - "backend 'cuda': INVALID_ARGUMENT: Mismatched PJRT plugin PJRT API version"
      - module 'jaxlib\.xla_client' has no attribute 'register_custom_type_(id_)?handler'
      - module 'jaxlib\.xla_client' has no attribute 'generate_pjrt_gpu_plugin_options'
      - module 'jax\._src\.lib\.triton' has no attribute 'register_compilation_handler'
    remedy: {install: ["jax[cuda12]=={jax}"]}
    covers: [gpu-without-plugin]
    source: https://github.com/ma-gilles/recovar/issues/64
    not_reproduced: Without a GPU, JAX prints the symptom and carries on.

  - id: cuda13-plugin-mismatch
    problem: >-
      jaxlib and the two wheels of its CUDA 13 plugin are not of one release. On a GPU the plugin
      may fail to start, or lack kernels such as those for linear algebra.
    when:
      - {jax-cuda13-plugin: "!={jaxlib}"}
      - {jax-cuda13-pjrt: "!={jax-cuda13-plugin}"}
    blame: [jax-cuda13-plugin, jax-cuda13-pjrt]
    symptoms:
      - JAX plugin jax_cuda13_plugin version \S+ is installed, but it is not compatible
    remedy: {install: ["jax[cuda13]=={jax}"]}
    source: https://github.com/jax-ml/jax/blob/jax-v0.11.0/jaxlib/plugin_support.py
    not_reproduced: Without a GPU, JAX prints the symptom and carries on.

  - id: two-cuda-plugins
    severity: warning
    problem: >-
      JAX has plugins for both CUDA 12 and CUDA 13. Only one can register, and JAX may pair it with
      the other's kernels.
    when: {jax-cuda12-plugin: any, jax-cuda13-plugin: any}
    blame: [jax-cuda12-plugin, jax-cuda13-plugin]
    symptoms:
      - PJRT_Api already exists for device type cuda
    # CUDA 12 is kept because it runs on either driver.
    remedy: {uninstall: [jax-cuda13-plugin, jax-cuda13-pjrt]}
    source: https://github.com/jax-ml/jax/blob/jax-v0.11.0/jaxlib/plugin_support.py
    not_reproduced: Without a GPU, JAX prints the symptom and carries on.

  # cuDNN

  - id: cudnn-too-old
    problem: >-
      cuDNN is older than the one that JAX's CUDA plugin was built with, so XLA refuses it on the
      GPU.
    when:  # From cudnn_build_version() in the plugin's wheels.
      - {jax-cuda12-plugin: ">=0.4.29", nvidia-cudnn-cu12: "<9.1"}
      - {jax-cuda12-plugin: ">=0.6.0", nvidia-cudnn-cu12: "<9.8"}
      - {jax-cuda12-plugin: ">=0.11.2", nvidia-cudnn-cu12: "<9.10"}
    blame: [nvidia-cudnn-cu12]
    symptoms:  # Only CUDA 13's plugins are built with 9.12.
      - cuDNN [\d.]+ is loaded, and the plugin was built with 9\.(?!12\.)
    remedy: {install: ["nvidia-cudnn-cu12>=9.10.2,<10"]}
    covers: [dnn-initialization-failed]
    source: https://github.com/marin-community/levanter/issues/670
    reproduction:
      python: "3.11"
      date: 2025-06-20
      install: ["jax[cuda12]==0.6.2"]
      then: [pip install --no-deps nvidia-cudnn-cu12==9.5.1.17]
      script: |
        # XLA compares these once it has a GPU.
        from jax_cuda12_plugin import _versions
        loaded, built = (
            (n // 10000, n // 100 % 100, n % 100)
            for n in (_versions.cudnn_get_version(), _versions.cudnn_build_version())
        )
        text = "cuDNN %d.%d.%d is loaded, and the plugin was built with %d.%d.%d"
        assert loaded[:2] >= built[:2], text % (*loaded, *built)

  - id: torch-pins-old-cudnn
    problem: >-
      This torch pins a cuDNN that is older than JAX's CUDA plugin was built with, so none suits
      both. torch 2.8 to 2.10 pin one that does, and a CPU build of torch needs none.
    when:
      - jax-cuda12-plugin: ">=0.4.29"
        torch: ">=2.1,<2.4"
        torch+cpu: absent
        nvidia-cudnn-cu12: "<9.1"
      - jax-cuda12-plugin: ">=0.6.0"
        torch: ">=2.1,<2.8"
        torch+cpu: absent
        nvidia-cudnn-cu12: "<9.8"
      - jax-cuda12-plugin: ">=0.11.2"
        torch: ">=2.1,<2.8"
        torch+cpu: absent
        nvidia-cudnn-cu12: "<9.10"
      # A list of wishes. A whole environment has the pjrt wheel, and may use the system's cuDNN.
      - jax-cuda12-plugin: ">=0.4.29"
        torch: ">=2.1,<2.4"
        torch+cpu: absent
        nvidia-cudnn-cu12: absent
        jax-cuda12-pjrt: absent
      - jax-cuda12-plugin: ">=0.6.0"
        torch: ">=2.1,<2.8"
        torch+cpu: absent
        nvidia-cudnn-cu12: absent
        jax-cuda12-pjrt: absent
    blame: [torch, nvidia-cudnn-cu12]
    symptoms:
      - torch 2\.[1-3]\.\d\S* requires nvidia-cudnn-cu12==8\.[^\n]{0,120}have nvidia-cudnn-cu12 9\.
      - >-
        torch 2\.[1-7]\.\d\S* depends on nvidia-cudnn-cu12==[^\n]*
        jax-cuda12-plugin\S* \S+ depends on nvidia-cudnn-cu12
    remedy: {install: ["torch>=2.8,<2.11"]}
    covers: [cudnn-too-old, dnn-initialization-failed]
    source: https://github.com/apple/axlearn/issues/858
    not_reproduced: The known-broken cell broken-cudnn9.5-jax0.6.2 shows it.

  - id: cudnn-8-needed
    problem: >-
      JAX before 0.4.29 needs cuDNN 8.9 on CUDA 12. Its extras set no upper limit until 0.4.26, so
      pip now gives it cuDNN 9.
    when:  # The nvcc wheel shows that CUDA comes from JAX's extra, and not from the system.
      - {jax-cuda12-plugin: "<0.4.29", nvidia-cudnn-cu12: ">=9", nvidia-cuda-nvcc-cu12: any}
      - {jaxlib+cuda12: "<0.4.29", nvidia-cudnn-cu12: ">=9", nvidia-cuda-nvcc-cu12: any}
    blame: [nvidia-cudnn-cu12]
    symptoms:
      - 'failed to initialize: Unable to load cuDNN\. Is it installed\? \(Set TF_CPP_MIN_LOG_LEVEL'
      - cuDNN [\d.]+ is loaded, and the plugin was built with 8\.9\.
    remedy: {install: ["nvidia-cudnn-cu12>=8.9.7,<9"]}
    covers: [cudnn-too-old, library-does-not-load, dnn-initialization-failed]
    source: https://github.com/jax-ml/jax/issues/20519
    not_reproduced: JAX makes this check only with a driver.

  - id: cudnn-cu11-too-old
    problem: >-
      cuDNN is older than the one that this CUDA 11 jaxlib was built with. torch 2.0 pins 8.5, which
      is too old.
    when: {jaxlib+cuda11.cudnn86: any, nvidia-cudnn-cu11: "<8.6"}
    blame: [nvidia-cudnn-cu11]
    remedy: {install: ["nvidia-cudnn-cu11>=8.8,<9"]}
    covers: [cudnn-too-old, dnn-initialization-failed]
    source: https://github.com/jax-ml/jax/issues/15268
    not_reproduced: It needs a GPU, and a CUDA 11 jaxlib, which the index does not offer.

  - id: cuda11-jaxlib-cuda12-cudnn
    severity: warning
    problem: >-
      This jaxlib is built for CUDA 11, and the cuDNN here for CUDA 12. If JAX loads that cuDNN and
      CUDA 12's cuBLAS can't be found, the process aborts.
    when: {jaxlib+cuda11: any, nvidia-cudnn-cu12: "<9"}
    blame: [nvidia-cudnn-cu12, jaxlib]
    symptoms:
      - 'Could not load library libcublasLt\.so\.12\. Error'
    remedy:  # The two wheels own the same files, so both go first.
      uninstall: [nvidia-cudnn-cu12, nvidia-cudnn-cu11]
      install: ["nvidia-cudnn-cu11>=8.8,<9"]
    covers: [overwritten-files, dnn-initialization-failed]
    source: https://github.com/jax-ml/jax/issues/14931
    not_reproduced: It needs a GPU, and a CUDA 11 jaxlib, which the index does not offer.

  - id: cudnn-cu13-overwrites-cu12
    problem: >-
      cuDNN's wheels for CUDA 12 and 13 install the same files, as do NCCL's and NVSHMEM's. JAX's
      CUDA 12 plugin gets whichever came last.
    when:
      jax-cuda12-plugin: any
      nvidia-cudnn-cu12: any
      nvidia-cudnn-cu13: any
    blame: [nvidia-cudnn-cu12, nvidia-cudnn-cu13]
    symptoms:
      - nvidia-(cudnn|nccl|nvshmem)-cu13 has overwritten files of nvidia-\1-cu12
    remedy:
      uninstall: [nvidia-cudnn-cu13, nvidia-nccl-cu13, nvidia-nvshmem-cu13]
      reinstall: [nvidia-cudnn-cu12, nvidia-nccl-cu12, nvidia-nvshmem-cu12]
    covers: [overwritten-files]
    source: https://github.com/sgl-project/sglang/pull/31035
    reproduction:
      python: "3.13"
      date: 2026-12-24
      install: ["jax[cuda12]==0.12.1"]
      then: [pip install --no-deps nvidia-cudnn-cu13==9.20.0.48]
      script: |
        from importlib.metadata import version
        from jax_cuda12_plugin import _versions
        minor = _versions.cudnn_get_version() // 100 % 100
        text = "nvidia-cudnn-cu13 has overwritten files of nvidia-cudnn-cu12"
        assert version("nvidia-cudnn-cu12").startswith(f"9.{minor}."), text

  - id: torch-brings-cuda13-cudnn
    problem: >-
      torch 2.11 and later bring CUDA 13's cuDNN, NCCL and NVSHMEM, which install the same files as
      the CUDA 12 wheels that JAX uses here. Go back to torch 2.10, or move to jax[cuda13].
    when:
      - jax-cuda12-plugin: ">=0.4.29"
        torch: ">=2.11"
        torch+cpu: absent
        nvidia-cudnn-cu12: any
        nvidia-cudnn-cu13: any
      # A list of wishes, where a torch with no label is the index's own.
      - {"jax[cuda12]": any, jax: ">=0.4.29", torch: ">=2.11", torch+c: absent}
    blame: [torch, nvidia-cudnn-cu12, nvidia-cudnn-cu13]
    remedy:  # Uninstalling one of a pair deletes the files of both.
      uninstall:
        - nvidia-cudnn-cu12
        - nvidia-cudnn-cu13
        - nvidia-nccl-cu12
        - nvidia-nccl-cu13
        - nvidia-nvshmem-cu12
        - nvidia-nvshmem-cu13
      install: ["torch>=2.8,<2.11", "jax[cuda12]=={jax}"]
    covers: [cudnn-cu13-overwrites-cu12, overwritten-files]
    source: https://github.com/sgl-project/sglang/pull/31035
    not_reproduced: The known-broken cell broken-cudnn-overwritten-jax0.12.1 shows it.

  - id: cudnn-cu12-overwrites-cu13
    problem: >-
      cuDNN's wheels for CUDA 12 and 13 install the same files, as do NCCL's and NVSHMEM's, and
      JAX's CUDA 13 plugin gets whichever came last. A torch before 2.11 brings the CUDA 12 ones.
    when:
      jax-cuda13-plugin: any
      jax-cuda12-plugin: absent
      nvidia-cudnn-cu12: any
      nvidia-cudnn-cu13: any
    blame: [nvidia-cudnn-cu12, nvidia-cudnn-cu13]
    symptoms:
      - nvidia-(cudnn|nccl|nvshmem)-cu12 has overwritten files of nvidia-\1-cu13
      - cuDNN 9\.[\d.]+ is loaded, and the plugin was built with 9\.12\.
    remedy:
      uninstall: [nvidia-cudnn-cu12, nvidia-nccl-cu12, nvidia-nvshmem-cu12]
      reinstall: [nvidia-cudnn-cu13, nvidia-nccl-cu13, nvidia-nvshmem-cu13]
    covers: [overwritten-files, cudnn-too-old, dnn-initialization-failed]
    source: https://github.com/marin-community/marin/pull/6947
    not_reproduced: Not tried. It mirrors cudnn-cu13-overwrites-cu12.

  - id: cudnn-cublas-miscalculate
    severity: warning
    problem: >-
      With cuBLAS 12.9 or later, cuDNN before 9.10.1 computes some matrix products wrongly on
      several GPUs. From 0.6.2, JAX refuses the pair if it sees more than one GPU.
    when:
      jax-cuda12-plugin: ">=0.4.29"
      nvidia-cudnn-cu12: "<9.10.1"
      nvidia-cublas-cu12: ">=12.9"
    blame: [nvidia-cudnn-cu12, nvidia-cublas-cu12]
    symptoms:
      - cuDNN < 9\.10\.\d \(\d+ found\) had an issue that caused some multi-GPU
      - cuDNN before 9\.10\.1 gives wrong results on several GPUs
    remedy: {install: ["nvidia-cudnn-cu12>=9.10.2,<10"]}
    covers: [gpu-without-plugin]
    source: https://github.com/jax-ml/jax/pull/28897
    not_reproduced: It needs two GPUs.

  - id: cudnn-9-10-0-refused
    problem: >-
      cuDNN 9.10.0 renumbered some of its data types, so JAX 0.6.2 and later refuse it and fall back
      to the CPU.
    when: {jax-cuda12-plugin: ">=0.6.2", nvidia-cudnn-cu12: "==9.10.0.*"}
    blame: [nvidia-cudnn-cu12]
    symptoms:
      - cuDNN 9\.10\.0 had a binary backward-compatibility issue
    remedy: {install: ["nvidia-cudnn-cu12>=9.10.2,<10"]}
    covers: [cudnn-cublas-miscalculate, gpu-without-plugin]
    source: https://github.com/jax-ml/jax/commit/2520f6b22b7d6ab5a0594d4132daf9348a416426
    not_reproduced: JAX makes this check only with a driver.

  - id: transformer-engine-cudnn-symbol
    problem: >-
      Transformer Engine needs a function that the loaded cuDNN lacks, and fails when first
      imported, which can be minutes into a run. Remove it, or rebuild it against this cuDNN.
    blame: [transformer-engine, transformer-engine-cu12]
    symptoms:
      - 'libtransformer_engine\.so: undefined symbol: \w*cudnn'
      - 'transformer-engine\S* would not load: undefined symbol: cudnn'
    remedy:
      uninstall:
        - transformer-engine
        - transformer-engine-jax
        - transformer-engine-cu12
        - transformer-engine-cu13
    covers: [extension-symbols]
    source: https://github.com/marin-community/levanter/issues/673
    not_reproduced: Not tried.

  # The rest of CUDA

  - id: nvjitlink-shadowed
    problem: >-
      cuSPARSE did not load. Usually LD_LIBRARY_PATH names a CUDA toolkit whose older libnvJitLink
      is found ahead of the wheel's.
    blame: [nvidia-nvjitlink-cu12, nvidia-cusparse-cu12]
    symptoms:
      - 'undefined symbol: __nvJitLink\w+'
      - Unable to load cuSPARSE\. Is it installed\?
    remedy: {run: unset LD_LIBRARY_PATH}
    covers: [shadowed-library, library-does-not-load]
    source: https://github.com/jax-ml/jax/issues/30050
    reproduction:
      python: "3.11"
      date: 2025-06-20
      install: [nvidia-cusparse-cu12==12.5.10.65, nvidia-nvjitlink-cu12==12.9.86]
      then:
        - pip install --no-deps --target toolkit nvidia-nvjitlink-cu12==12.1.105
        - export LD_LIBRARY_PATH=$PWD/toolkit/nvidia/nvjitlink/lib
      script: |
        import ctypes, sysconfig
        ctypes.CDLL(sysconfig.get_path("purelib") + "/nvidia/cusparse/lib/libcusparse.so.12")

  - id: cusolver-newer-than-cublas
    severity: warning
    problem: >-
      cuSOLVER 11.7.4 and later need cuBLAS 12.9, and their wheels don't say so. cuSOLVER does not
      load, so linear algebra fails on the GPU.
    when: {nvidia-cusolver-cu12: ">=11.7.4", nvidia-cublas-cu12: "<12.9"}
    blame: [nvidia-cusolver-cu12, nvidia-cublas-cu12]
    symptoms:
      - 'undefined symbol: cublasSetEnvironmentMode, version libcublas\.so\.12'
    # A newer cuBLAS could break torch's pin, or miscalculate with an older cuDNN.
    remedy: {install: ["nvidia-cusolver-cu12<11.7.4"]}
    covers: [library-does-not-load]
    source: https://github.com/int-brain-lab/ibl-sorter/issues/41
    reproduction:
      python: "3.11"
      date: 2025-06-20
      install: [nvidia-cusolver-cu12==11.7.5.82, nvidia-cublas-cu12==12.8.4.1]
      script: |
        import ctypes, sysconfig
        ctypes.CDLL(sysconfig.get_path("purelib") + "/nvidia/cusolver/lib/libcusolver.so.11")

  - id: cublas-frees-tensor-memory-twice
    severity: warning
    problem: >-
      On compute capability 10 and 11, cuBLAS before 13.2 frees tensor memory more than once. That
      can silently corrupt data when kernels run on several streams.
    when: {compute-capability: ">=10,<12", jax-cuda13-plugin: any, nvidia-cublas: ">=13,<13.2"}
    blame: [nvidia-cublas]
    symptoms:
      - cuBLAS < 13\.2 \(13\d+ found\) has a known issue
    remedy: {install: ["nvidia-cublas>=13.2,<14"]}
    source: https://github.com/jax-ml/jax/commit/dc15066720971d1cd5e72280a4571b522db59fda
    not_reproduced: It needs a B200 or a like GPU.

  - id: ptxas-miscompiles
    severity: warning
    problem: >-
      The ptxas of CUDA 12.5 to 12.6.2 drops an abs() inside an array index when it compiles for an
      H100, so results are silently wrong.
    when:  # A list names no GPU.
      - nvidia-cuda-nvcc-cu12: ">=12.5,<12.6.85"
        jax-cuda12-plugin: any
        compute-capability: absent
      - nvidia-cuda-nvcc-cu12: ">=12.5,<12.6.85"
        jaxlib+cuda12: any
        compute-capability: absent
    blame: [nvidia-cuda-nvcc-cu12]
    symptoms:
      - up to and including 12\.6\.2 miscompile certain edge cases around clamping
    # 12.9 would stop JAX 0.4.35 from importing.
    remedy: {install: ["nvidia-cuda-nvcc-cu12>=12.6.85,<12.9"]}
    source: https://github.com/jax-ml/jax/pull/25091
    not_reproduced: It needs an H100.

  - id: ptxas-miscompiles-for-this-gpu
    problem: >-
      The ptxas of CUDA 12.5 to 12.6.2 drops an abs() inside an array index when it compiles for
      this GPU, so results are silently wrong.
    when:
      - {nvidia-cuda-nvcc-cu12: ">=12.5,<12.6.85", jax-cuda12-plugin: any, compute-capability: "==9"}
      - {nvidia-cuda-nvcc-cu12: ">=12.5,<12.6.85", jaxlib+cuda12: any, compute-capability: "==9"}
    blame: [nvidia-cuda-nvcc-cu12]
    remedy: {install: ["nvidia-cuda-nvcc-cu12>=12.6.85,<12.9"]}
    covers: [ptxas-miscompiles]
    source: https://github.com/jax-ml/jax/pull/25091
    not_reproduced: It needs an H100.

  - id: ptxas-too-old-for-blackwell
    problem: ptxas can compile for a Blackwell GPU only from CUDA 12.8.
    when: {compute-capability: ">=10", jax-cuda12-plugin: any, nvidia-cuda-nvcc-cu12: "<12.8"}
    blame: [nvidia-cuda-nvcc-cu12]
    symptoms:
      - ptxas does not support CC 1[0-2]\.\d
    remedy: {install: ["nvidia-cuda-nvcc-cu12>=12.8"]}
    source: https://github.com/google-deepmind/alphafold3/issues/387
    not_reproduced: It needs a Blackwell GPU.

  - id: nvcc-wheel-breaks-jax-0-4-35
    problem: >-
      JAX 0.4.35 finds ptxas through the nvcc wheel's __init__.py, and fails on import since 12.9
      dropped that file.
    when: {jax: "==0.4.35", nvidia-cuda-nvcc-cu12: ">=12.9"}
    blame: [nvidia-cuda-nvcc-cu12]
    symptoms:
      - pathlib\.Path\(cuda_nvcc\.__file__\)\.parent
    remedy: {install: ["nvidia-cuda-nvcc-cu12>=12.6.85,<12.9"]}
    source: https://github.com/jax-ml/jax/pull/24684
    reproduction:
      python: "3.11"
      date: 2025-06-20
      install: [jax==0.4.35, nvidia-cuda-nvcc-cu12==12.9.86]
      script: import jax

  # TPUs

  - id: libtpu-mismatch
    severity: warning
    problem: >-
      libtpu is not the release that this JAX was made for. A near one often works, but Pallas
      refuses one that is over a month old, and a far one does not start.
    when:  # From the tpu extra of each release.
      - {jax: ">=0.5.1,<=0.5.2", libtpu: "!=0.0.10.*"}
      - {jax: "==0.5.3", libtpu: "!=0.0.11.*"}
      - {jax: "==0.6.0", libtpu: "!=0.0.13.*"}
      - {jax: "==0.6.1", libtpu: "!=0.0.15.*"}
      - {jax: "==0.6.2", libtpu: "!=0.0.17.*"}
      - {jax: "==0.7.0", libtpu: "!=0.0.19.*"}
      - {jax: "==0.7.1", libtpu: "!=0.0.20.*"}
      - {jax: "==0.7.2", libtpu: "!=0.0.23.*"}
      - {jax: "==0.8.0", libtpu: "!=0.0.24.*"}
      - {jax: "==0.8.1", libtpu: "!=0.0.30.*"}
      - {jax: "==0.8.2", libtpu: "!=0.0.32.*"}
      - {jax: "==0.8.3", libtpu: "!=0.0.32.*"}
      - {jax: "==0.9.0.*", libtpu: "!=0.0.34.*"}
      - {jax: "==0.9.1", libtpu: "!=0.0.35.*"}
      - {jax: "==0.9.2", libtpu: "!=0.0.37.*"}
      - {jax: "==0.10.0", libtpu: "!=0.0.40.*"}
      - {jax: "==0.10.1", libtpu: "!=0.0.41.*"}
      - {jax: "==0.10.2", libtpu: "!=0.0.42.*"}
      - {jax: "==0.11.0", libtpu: "!=0.0.44.*"}
      - {jax: "==0.11.1", libtpu: "!=0.0.46.*"}
      - {jax: "==0.11.2", libtpu: "!=0.0.48.*"}
      - {jax: "==0.12.0", libtpu: "!=0.0.50.*"}
      - {jax: "==0.12.1", libtpu: "!=0.0.53.*"}
      - {jax: "==0.12.2", libtpu: "!=0.0.55.*"}
    blame: [libtpu]
    symptoms:
      - Pallas TPU requires a libtpu version that's at most a month old
      - "backend 'tpu': INVALID_ARGUMENT: Mismatched PJRT plugin PJRT API version"
      - 'Failed to deserialize the Mosaic module: (\w+: )?Unsupported version'
    remedy: {install: ["jax[tpu]=={jax}"]}
    source: https://github.com/google/flax/issues/4122
    not_reproduced: It needs a TPU.

  - id: jit-memory-kind-mismatch
    problem: >-
      An array in the host's memory went into a jit whose in_shardings name the device's, and jit
      does not move arrays between the two. Call jax.device_put(array, sharding) first.
    blame: [jax]
    symptoms:
      - Memory kinds passed to jax\.jit does not match memory kind on the respective arg
    remedy: {run: "grep -rnw '--include=*.py' in_shardings ."}
    source: https://github.com/erfanzar/EasyDeL/issues/117
    not_reproduced: It was reported on a TPU with JAX 0.4.21, and no install repairs it.

  # Haliax

  - id: jax-maps-removed
    problem: JAX 0.4.31 removed jax.experimental.maps.
    when: {jax: ">=0.4.31,<0.4.36"}  # With a later JAX, that Haliax can't even be imported.
    users: {haliax: "<=1.4.dev308"}
    blame: [jax]
    symptoms:
      - No module named 'jax\.experimental\.maps'
      - cannot import name 'maps' from 'jax\.experimental'
      - module 'jax\.experimental' has no attribute 'maps'
    remedy: {install: ["jax==0.4.30", "jaxlib==0.4.30"]}
    source: https://github.com/NVIDIA/JAX-Toolbox/issues/962
    reproduction:
      python: "3.11"
      date: 2024-08-05
      install: [jax==0.4.31, jaxlib==0.4.31, haliax==1.3, equinox==0.11.4]
      script: |
        import haliax as hax
        import jax
        with jax.sharding.Mesh(jax.devices()[:1], ("data",)):
            hax.named_jit(lambda x: x + 1, {"batch": "data"})(hax.zeros(hax.Axis("batch", 2)))

  - id: jax-is-constant-dim-removed
    problem: >-
      JAX 0.11 removed jax.core.is_constant_dim, which haliax 1.4 calls in dot and Linear. Haliax
      is now published as marin-haliax.
    when: {jax: ">=0.11.0", haliax: ">=1.4.dev327,<=1.4.dev453"}
    blame: [haliax]
    symptoms:
      - jax\.core\.is_constant_dim was deprecated in JAX v0\.10\.0 and removed
      - module 'jax\.core' has no attribute 'is_constant_dim'
    remedy:
      uninstall: [haliax]
      install: ["marin-haliax==0.2.227.dev40316220070"]
    source: https://github.com/jax-ml/jax/pull/39155
    reproduction:
      python: "3.13"
      date: 2026-12-24
      install: [jax==0.11.2, jaxlib==0.11.2, haliax==1.4.dev453]
      script: |
        import haliax as hax
        embed = hax.Axis("embed", 2)
        hax.dot(hax.ones(embed), hax.ones(embed), axis=embed)

  - id: haliax-installed-twice
    severity: warning
    problem: >-
      haliax and marin-haliax write the same files. The one installed last is the one that runs,
      and uninstalling either breaks the other.
    when: {haliax: any, marin-haliax: any}
    blame: [haliax, marin-haliax]
    remedy: {uninstall: [haliax], reinstall: [marin-haliax]}
    covers: [broken-pair, jax-maps-removed, jax-is-constant-dim-removed]
    source: https://github.com/marin-community/marin/pull/4609
    not_reproduced: It has no message of its own.

  # Corners of other libraries, and names that only the user calls

  - id: jax-enable-memories-removed-pinned-host
    severity: warning
    problem: >-
      JAX 0.5.0 removed the enable_memories setting, which this Orbax reads when it saves from a
      device that has pinned host memory, such as a GPU or TPU.
    when: {jax: ">=0.5.0", orbax-checkpoint: ">=0.8.0,<0.10.3"}
    blame: [orbax-checkpoint]
    symptoms:
      - module 'jax\._src\.config' has no attribute 'enable_memories'
    remedy: {install: ["orbax-checkpoint>=0.10.3", "jax=={jax}"]}
    source: https://github.com/thorben-frank/mlff/issues/36
    not_reproduced: On JAX 0.5.0 it needs an accelerator.

  - id: jax-device-array-removed
    problem: JAX 0.4.14 removed DeviceArray and ShardedDeviceArray, which jax.Array replaces.
    when: {jax: ">=0.4.14"}
    users: {chex: ">=0.1.4,<0.1.7", optax: ">=0.1.3,<0.1.5"}
    blame: [jax]
    symptoms:
      - module 'jax\.numpy' has no attribute 'DeviceArray'
      - module 'jax\.interpreters\.pxla' has no attribute 'ShardedDeviceArray'
    remedy: {install: ["jax==0.4.13", "jaxlib==0.4.13", "numpy<2", "scipy<1.13"]}
    source: https://github.com/kazewong/flowMC/issues/138
    reproduction:
      python: "3.11"
      date: 2023-12-22
      install: [jax==0.4.23, jaxlib==0.4.23, chex==0.1.6]
      script: import chex

  - id: diffusers-needs-key-array
    problem: >-
      Where Flax is installed, this diffusers imports its Flax models, even for PyTorch users. They
      need jax.random.KeyArray, which JAX 0.4.24 removed.
    when: {jax: ">=0.4.24", flax: any, diffusers: ">=0.4.0,<0.21"}
    blame: [diffusers]
    symptoms:
      - diffusers/\S*flax\S*\.py[\s\S]{0,1200}module 'jax\.random' has no attribute 'KeyArray'
    remedy: {install: ["diffusers>=0.22,<0.23"]}
    source: https://github.com/bytedance/LatentSync/issues/98
    reproduction:
      python: "3.11"
      date: 2024-04-10
      install: [jax==0.4.26, jaxlib==0.4.26, flax==0.8.2, diffusers==0.20.2]
      script: from diffusers import FlaxDDPMScheduler

  - id: jax-host-callback-removed
    problem: >-
      The functions of jax.experimental.host_callback fail from JAX 0.4.35, and 0.8.0 removed the
      module. jax.debug.callback and jax.experimental.io_callback replace them.
    blame: [jax]
    symptoms:
      - jax\.experimental\.host_callback has been deprecated since March 2024 and is now no longer
      - No module named 'jax\.experimental\.host_callback'
      - cannot import name 'host_callback' from 'jax\.experimental'
    remedy: {install: ["jax<0.4.35", "jaxlib<0.4.35"]}
    source: https://github.com/jax-ml/jax/blob/main/CHANGELOG.md
    reproduction:
      python: "3.11"
      date: 2024-12-20
      install: [jax==0.4.38, jaxlib==0.4.38]
      script: |
        from jax.experimental import host_callback
        host_callback.call(print, 1.0)

  - id: jax-tree-map-removed
    severity: warning
    problem: >-
      JAX 0.6.0 removed jax.tree_map, which jax.tree.map replaces. Only the functions that call it
      fail.
    when: {jax: ">=0.6.0"}
    users: {optax: ">=0.1.5,<0.2.3", chex: ">=0.1.5,<0.1.87"}
    blame: [jax]
    symptoms:
      - jax\.tree_map was removed in JAX
      - module 'jax' has no attribute 'tree_map'
      - cannot import name 'tree_map' from 'jax'
    remedy: {install: ["jax<0.6.0", "jaxlib<0.6.0"]}
    source: https://github.com/waymo-research/waymax/pull/77
    reproduction:
      python: "3.11"
      date: 2025-04-25
      install: [jax==0.6.0, jaxlib==0.6.0, optax==0.2.2]
      script: |
        import jax.numpy as jnp
        import optax
        optax.scale_by_distance_over_gradients().init(jnp.ones(2))

  - id: jax-util-removed
    severity: warning
    problem: >-
      JAX 0.7.0 removed the functions of jax.util, and 0.8.0 the module. Only the features that
      call them fail, such as chex.dataclass.
    when: {jax: ">=0.7.0"}
    users: {chex: ">=0.1.4,<0.1.90"}
    blame: [jax]
    symptoms:
      - (unzip2|safe_map|safe_zip|wrap_name) was deprecated in JAX v0\.6\.0 and removed
      - cannot import name '(unzip2|safe_map|safe_zip|wrap_name)' from 'jax\.util'
      - module 'jax' has no attribute 'util'
      - cannot import name 'util' from 'jax'
      - No module named 'jax\.util'
    remedy: {install: ["jax<0.7.0", "jaxlib<0.7.0"]}
    source: https://github.com/jax-ml/jax/blob/main/CHANGELOG.md
    reproduction:
      python: "3.11"
      date: 2025-07-30
      install: [jax==0.7.0, jaxlib==0.7.0, chex==0.1.89]
      script: |
        import chex
        import jax
        @chex.dataclass
        class State:
            step: int
        jax.tree.leaves(State(step=1))

  - id: tfp-only-for-tensorflow
    severity: warning
    problem: >-
      This TensorFlow Probability works with TensorFlow, but its JAX substrate can't be loaded from
      JAX 0.7.0 on. Its maintainers point JAX users to tfp-nightly.
    when: {jax: ">=0.7.0", tensorflow-probability: ">=0.19.0,<=0.25.0", tensorflow: any}
    blame: [tensorflow-probability]
    remedy: {uninstall: [tensorflow-probability], install: [tfp-nightly]}
    covers: [broken-pair, missing-name]
    source: https://github.com/tensorflow/probability/issues/2010
    not_reproduced: It is tfp-needs-pytype-aval-mappings, where the package may have another use.

  - id: tfp-needs-pytype-aval-mappings
    problem: >-
      JAX 0.7.0 removed jax.interpreters.xla.pytype_aval_mappings, without which TensorFlow
      Probability's JAX substrate cannot be loaded. Its maintainers point JAX users to tfp-nightly.
    when: {jax: ">=0.7.0", tensorflow-probability: ">=0.19.0,<=0.25.0", tensorflow: absent}
    blame: [tensorflow-probability]
    symptoms:
      - jax\.interpreters\.xla\.pytype_aval_mappings was deprecated in JAX v0\.5\.0 and removed
      - module 'jax\.interpreters\.xla' has no attribute 'pytype_aval_mappings'
    remedy: {uninstall: [tensorflow-probability], install: [tfp-nightly]}
    covers: [broken-pair]
    source: https://github.com/tensorflow/probability/issues/2010
    reproduction:
      python: "3.11"
      date: 2025-08-06
      install: [jax==0.7.0, jaxlib==0.7.0, tensorflow-probability==0.25.0]
      script: |
        from tensorflow_probability.substrates import jax as tfp
        tfp.distributions.Normal(0.0, 1.0).log_prob(0.0)

  - id: flax-needs-debug-info
    severity: warning
    problem: >-
      Flax 0.10.4 calls jax.api_util.debug_info in nn.scan and lazy_init. That came in JAX 0.5.1,
      but Flax declares that 0.4.27 is enough.
    when: {flax: "==0.10.4", jax: "<0.5.1"}
    blame: [flax]
    symptoms:
      - module 'jax\.api_util' has no attribute 'debug_info'
    remedy: {install: ["flax==0.10.3", "jax=={jax}"]}
    source: https://github.com/google/flax/issues/4585
    reproduction:
      python: "3.11"
      date: 2025-03-01
      install: [jax==0.5.0, jaxlib==0.5.0, flax==0.10.4]
      script: |
        import flax.linen as nn
        import jax
        nn.Dense(2).lazy_init(jax.random.key(0), jax.ShapeDtypeStruct((2,), "float32"))

  # NumPy, SciPy and ml_dtypes

  - id: extension-built-for-numpy-1
    problem: >-
      A compiled package that was built for NumPy 1 is running under NumPy 2. Upgrade the last
      package in the traceback if you can, since going back to NumPy 1 needs a JAX before 0.7.2.
    blame: [numpy]
    symptoms:
      - A module that was compiled using NumPy 1\.x cannot be run in NumPy 2
      - 'AttributeError: _ARRAY_API not found'
      - numpy\.dtype size changed, may indicate binary incompatibility\. Expected 96 from C header,
        got 88
    remedy: {install: ["numpy<2", "jax<0.7.2"]}
    source: https://github.com/pydata/bottleneck/issues/453
    reproduction:
      python: "3.11"
      date: 2025-10-01
      install: [jax==0.7.2, pandas==2.0.3]
      script: |
        import pandas
        import jax.numpy as jnp
        print(jnp.ones(2) + 1)

  - id: jaxlib-built-for-numpy-1
    problem: >-
      jaxlib before 0.4.26 was built for NumPy 1. Under NumPy 2 it crashes or rejects every array,
      and pip does not prevent the pair.
    when:
      - {jaxlib: "<0.4.26", numpy: ">=2"}
      - {jax: "<0.4.26", jaxlib: absent, numpy: ">=2"}  # A partial list. jaxlib is never newer.
    blame: [jaxlib, numpy]
    symptoms:
      - import xla_extension as _xla[\s\S]{0,300}?_ARRAY_API not found
      - Unknown NumPy dtype dtype\('\w+'\) char \w kind \w itemsize 0
    remedy: {install: ["numpy<2", "scipy<1.13", "ml-dtypes<0.6"]}
    covers: [extension-built-for-numpy-1, ml-dtypes-built-for-numpy-1]
    source: https://github.com/jax-ml/jax/issues/21937
    reproduction:
      python: "3.11"
      date: 2026-12-01
      install: [jax==0.4.25, jaxlib==0.4.25]
      script: |
        import jax.numpy as jnp
        print(jnp.ones(2) + 1)

  - id: ml-dtypes-built-for-numpy-1
    problem: ml_dtypes before 0.4 was built for NumPy 1 and can't be imported under NumPy 2.
    when: {ml-dtypes: "<0.4", numpy: ">=2"}
    blame: [ml-dtypes, numpy]
    symptoms:
      - ml_dtypes\.(?:_ml_dtypes_ext|_custom_floats) import bfloat16[^/]{0,300}?Error. _ARRAY
      - ml_dtypes\.(?:_ml_dtypes_ext|_custom_floats) import bfloat16[\s\S]{0,300}?numpy\.core\.umath
        failed to import
    remedy: {install: ["ml-dtypes>=0.5,<0.6"]}
    covers: [extension-built-for-numpy-1]
    source: https://github.com/jax-ml/jax/issues/24461
    reproduction:
      python: "3.11"
      date: 2024-10-20
      install: [jax==0.4.34, jaxlib==0.4.34, ml-dtypes==0.3.2, numpy==2.0.2]
      script: import jax

  - id: ml-dtypes-needs-numpy-2
    problem: ml_dtypes 0.7 was built for NumPy 2 alone and can't be imported under NumPy 1.
    when: {ml-dtypes: ">=0.7", numpy: "<2"}
    blame: [ml-dtypes, numpy]
    symptoms:
      - NumPy C-API version 0x12 \(NumPy 2\.0\) but the running[\s\S]{0,2000}?\._ml_dtypes_ext
    remedy: {install: ["ml-dtypes>=0.5,<0.6"]}
    source: https://github.com/jax-ml/ml_dtypes/blob/main/CHANGELOG.md
    reproduction:
      python: "3.11"
      date: 2026-12-24
      install: [jax==0.6.2, jaxlib==0.6.2, ml-dtypes==0.7.0, scipy==1.15.3]
      then:
        - pip install numpy==1.26.4
      script: import jax

  - id: ml-dtypes-too-old-for-jax
    problem: >-
      JAX needs ml_dtypes 0.5 from 0.6.0 on, and 0.4.29 needs ml_dtypes 0.4. TensorFlow before 2.19
      pins an older one, so installing it after JAX breaks JAX.
    when:
      - {jax: ">=0.6", ml-dtypes: "<0.5"}
      - {jax: "==0.4.29", ml-dtypes: "<0.4"}
    blame: [ml-dtypes]
    symptoms:
      - module 'ml_dtypes' has no attribute '(?:float8_e3m4|float8_e4m3|float8_e8m0fnu)'
      - module 'ml_dtypes' has no attribute '(?:float4_e2m1fn|u?int2)'
      - JAX requires ml_dtypes version 0\.[245](?:\.0)? or newer
    remedy: {install: ["ml-dtypes>=0.5,<0.6"]}
    source: https://github.com/jax-ml/jax/pull/26624
    reproduction:
      python: "3.11"
      date: 2025-07-01
      install: [jax==0.6.2, jaxlib==0.6.2]
      then:
        - pip install ml-dtypes==0.4.1
      script: import jax

  - id: tensorstore-built-for-numpy-1
    problem: tensorstore before 0.1.62 was built for NumPy 1 and crashes under NumPy 2.
    when: {tensorstore: "<0.1.62", numpy: ">=2"}
    blame: [tensorstore, numpy]
    symptoms:
      - from \._tensorstore import \*[\s\S]{0,400}?(?:_ARRAY_API not found|compiled using NumPy 1)
    remedy: {install: ["tensorstore>=0.1.62"]}
    covers: [extension-built-for-numpy-1]
    source: https://github.com/google/tensorstore/issues/165
    reproduction:
      python: "3.11"
      date: 2024-07-01
      install: [tensorstore==0.1.60, numpy==2.0.0]
      script: |
        import numpy, tensorstore
        print(tensorstore.array(numpy.ones(2)).read().result())

  - id: scipy-tril-removed
    problem: >-
      SciPy 1.13 removed scipy.linalg.tril. JAX before 0.4.24 wraps it, so jax.scipy.linalg,
      jax.scipy.stats and the libraries that import them, such as Optax, fail to import.
    when: {jax: "<0.4.24", scipy: ">=1.13"}
    blame: [scipy, jax]
    symptoms:
      - module 'scipy\.linalg' has no attribute 'tri[lu]'
    remedy: {install: ["scipy<1.13", "ml-dtypes<0.6"]}
    source: https://github.com/jax-ml/jax/issues/20965
    reproduction:
      python: "3.11"
      date: 2024-04-20
      install: [jax==0.4.23, jaxlib==0.4.23, scipy==1.13.0, optax==0.1.9]
      script: import optax

  - id: numpyro-needs-scipy
    problem: JAX 0.12.2 no longer brings SciPy, which NumPyro imports and does not require.
    # Only a whole environment lists multipledispatch. A part of one may just leave SciPy out.
    when: {jax: ">=0.12.2", numpyro: "<=0.22.0", multipledispatch: any, scipy: absent}
    blame: [numpyro]
    remedy: {install: [scipy]}
    covers: [missing-package]
    source: https://github.com/pyro-ppl/numpyro/blob/025ee7316e7f2e1bab224ce80dbf51c61afb657b/setup.py
    reproduction:
      python: "3.12"
      date: 2026-12-31
      install: [jax==0.12.2, numpyro==0.22.0]
      script: import numpyro

  - id: jax-needs-numpy-2
    problem: >-
      JAX needs NumPy 2 from 0.7.2 on. Under NumPy 1 it fails in simple operations, and from 0.9.2
      on import.
    when: {jax: ">=0.7.2", numpy: "<2"}
    blame: [numpy]
    symptoms:
      - literals\.py[\s\S]{0,600}?asarray\(\) got an unexpected keyword argument 'copy'
      - module 'numpy\.dtypes' has no attribute 'StringDType'
    remedy: {install: ["numpy>=2", "scipy>=1.13"]}
    covers: [jax-needs-numpy-dtypes, ml-dtypes-needs-numpy-2]
    source: https://github.com/jax-ml/jax/blob/main/CHANGELOG.md
    reproduction:
      python: "3.11"
      date: 2025-10-01
      install: [jax==0.7.2, jaxlib==0.7.2]
      then:
        - pip install numpy==1.26.4
      script: |
        import jax, jax.numpy as jnp
        print(jax.grad(lambda x: (jnp.asarray(2.0) * x**2).sum())(jnp.arange(3.0)))
        print(jax.random.normal(jax.random.key(0), (2,)) * 2)

  - id: jax-needs-numpy-dtypes
    problem: From 0.5.1 on, importing JAX reads numpy.dtypes, which NumPy before 1.25 lacks.
    when: {jax: ">=0.5.1", numpy: "<1.25"}
    blame: [numpy]
    symptoms:
      - module 'numpy' has no attribute 'dtypes'
    remedy: {install: ["numpy>=1.26,<2"]}
    source: https://github.com/camenduru/stable-diffusion-webui-colab/issues/519
    reproduction:
      python: "3.11"
      date: 2025-03-25
      install: [jax==0.5.3, jaxlib==0.5.3]
      then:
        - pip install numpy==1.24.4
      script: import jax

  # The transformers family

  - id: tokenizer-json-too-new
    severity: warning
    problem: >-
      tokenizers before 0.20 can't read a BPE tokenizer.json that a later release saved, as most
      recent models have. transformers pins tokenizers, so both must move.
    when: {tokenizers: "<0.20"}
    blame: [tokenizers, transformers]
    symptoms:
      - data did not match any variant of untagged enum (?:ModelWrapper|PyPreTokenizerTypeWrapper)
    remedy: {install: ["transformers>=4.45,<5", "tokenizers>=0.20"]}
    source: https://github.com/allenai/open-instruct/issues/738
    reproduction:
      python: "3.11"
      date: 2024-09-01
      install: [transformers==4.44.2, tokenizers==0.19.1]
      script: |
        import json
        from transformers import PreTrainedTokenizerFast
        model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
        with open("tokenizer.json", "w") as file:
            json.dump({"version": "1.0", "added_tokens": [], "model": model}, file)
        assert PreTrainedTokenizerFast(tokenizer_file="tokenizer.json").encode("ab") == [2]

  - id: transformers-lacks-model
    problem: >-
      The installed transformers lacks a model that the code or the checkpoint names, most likely
      because the model is newer. Code that uses its Flax classes must stay below transformers 5.
    blame: [transformers]
    symptoms:
      - cannot import name '\w+(?<!Cache)Config' from 'transformers'
      - module '?transformers'? has no attribute '?\w+(?<!Cache)Config\b
      - No module named 'transformers\.models\.\w+'
      - but Transformers does not recognize this architecture
      - configuration_auto\.py", line \d+, in __getitem__ raise KeyError\(key\)
    remedy: {install: ["transformers>{transformers}"]}
    source: https://github.com/vllm-project/vllm/issues/1458
    reproduction:
      python: "3.11"
      date: 2023-10-01
      install: [transformers==4.33.3]
      script: from transformers import GPT2Config, MistralConfig

  - id: transformers-rejects-llama3-rope
    severity: warning
    problem: >-
      transformers before 4.43 rejects the rope_scaling in the configs of Llama 3.1 and later.
      Their fine-tunes often need the tokenizers of transformers 4.45 as well.
    when: {transformers: ">=4.31,<4.43"}
    blame: [transformers]
    symptoms:
      - rope_scaling` must be a dictionary with (?:with )?two fields[^\n]{0,300}?'llama3'
    remedy: {install: ["transformers>=4.45,<5"]}
    source: https://github.com/meta-llama/llama3/issues/299
    reproduction:
      python: "3.11"
      date: 2024-07-20
      install: [transformers==4.42.4]
      script: |
        from transformers import LlamaConfig
        scaling = dict(factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, rope_type="llama3")
        scaling["original_max_position_embeddings"] = 8192
        LlamaConfig(max_position_embeddings=131072, rope_scaling=scaling)

  - id: transformers-flax-removed
    problem: transformers 5 removed every Flax class. 4.57 is the last line that has them.
    blame: [transformers]
    symptoms:
      - cannot import name '(?:Flax\w+|FLAX_\w+|is_flax_available)' from 'transformers[\w.]*'
      - module '?transformers'? has no attribute '?Flax\w+
      - No module named 'transformers\.(?:models\.\w+\.)?modeling_flax_\w+'
    remedy: {install: ["transformers>=4.57,<5"]}
    source: https://github.com/tenstorrent/tt-xla/pull/3371
    reproduction:
      python: "3.11"
      date: 2026-02-10
      install: [transformers==5.0.0]
      script: from transformers import FlaxAutoModelForCausalLM

  - id: transformers-ignores-rope-parameters
    severity: info
    problem: >-
      transformers 5 saves rope_theta inside rope_parameters. Loading such a config, transformers 4
      silently uses the model's default base instead, which is 10000 for Llama.
    when: {transformers: ">=4.33,<5"}
    blame: [transformers]
    remedy: {install: ["transformers>=5"]}
    source: https://github.com/vllm-project/vllm/pull/42624
    reproduction:
      python: "3.11"
      date: 2026-02-01
      install: [transformers==4.57.6]
      script: |
        from transformers import LlamaConfig
        config = LlamaConfig(rope_parameters={"rope_type": "default", "rope_theta": 5e5})
        theta = getattr(config, "rope_theta", None) or config.rope_parameters["rope_theta"]
        assert theta == 5e5, f"theta is {theta}"

  - id: transformers-rejects-tokenizers
    problem: >-
      transformers accepts only a narrow range of tokenizers, and refuses to import with the
      installed one.
    when:
      - {transformers: ">=4.26,<4.34", tokenizers: ">=0.14"}
      - {transformers: ">=4.34,<4.40", tokenizers: "<0.14"}
      - {transformers: ">=4.34,<4.35.2", tokenizers: ">=0.15"}
      - {transformers: ">=4.35.2,<4.40", tokenizers: ">=0.19"}
      - {transformers: ">=4.40,<4.45", tokenizers: "!=0.19.*"}
      - {transformers: ">=4.45,<4.47", tokenizers: "!=0.20.*"}
      - {transformers: ">=4.47,<4.56", tokenizers: "!=0.21.*"}
      - {transformers: ">=4.56,<5.16", tokenizers: "<0.22"}
      - {transformers: ">=4.56,<5.16", tokenizers: ">0.23.0"}
      - {transformers: ">=5.16,<5.28", tokenizers: "!=0.23.*"}
    blame: [tokenizers, transformers]
    symptoms:
      - is required for a normal functioning of this module, but found tokenizers==
    remedy: {install: ["transformers=={transformers}"]}
    source: https://github.com/archlinuxcn/repo/issues/4836
    reproduction:
      python: "3.11"
      date: 2025-01-01
      install: [transformers==4.46.3]
      then:
        - pip install tokenizers==0.21.0
      script: import transformers

  - id: transformers-rejects-hub
    problem: >-
      transformers refuses to import with this huggingface_hub. transformers 4 needs one before 1.0,
      and transformers 5 a later one.
    when:
      - {transformers: ">=4.31,<5", huggingface-hub: ">=1"}
      - {transformers: ">=4.36,<5", huggingface-hub: "<0.19.3"}
      - {transformers: ">=4.42.4,<5", huggingface-hub: "<0.23.2"}
      - {transformers: ">=4.47,<5", huggingface-hub: "<0.24"}
      - {transformers: ">=4.55.4,<5", huggingface-hub: "<0.34"}
      - {transformers: ">=5,<5.28", huggingface-hub: "<1.3"}
      - {transformers: ">=5.4,<5.28", huggingface-hub: "<1.5"}
      - {transformers: ">=5,<5.18", huggingface-hub: ">=2"}
      - {transformers: ">=5.18,<5.28", huggingface-hub: "<1.31"}
      - {transformers: ">=5.25,<5.28", huggingface-hub: "<2.4"}
      - {transformers: ">=5.18,<5.28", huggingface-hub: ">=3"}
    blame: [huggingface-hub, transformers]
    symptoms:
      - is required for a normal functioning of this module, but found huggingface.hub==
      - cannot import name 'is_offline_mode' from 'huggingface_hub'
    remedy: {install: ["transformers=={transformers}"]}
    source: https://github.com/huggingface/huggingface_hub/issues/2377
    reproduction:
      python: "3.11"
      date: 2025-11-01
      install: [transformers==4.57.1]
      then:
        - pip install huggingface-hub==1.0.1
      script: import transformers

  - id: hub-cached-download-removed
    problem: huggingface_hub 0.26 removed cached_download.
    when: {huggingface-hub: ">=0.26"}
    users: {diffusers: ">=0.3,<0.29", sentence-transformers: ">=2.2.2,<2.3"}
    blame: [huggingface-hub]
    symptoms:
      - cannot import name 'cached_download' from 'huggingface_hub'
    remedy: {install: ["huggingface-hub<0.26"]}
    source: https://github.com/mit-han-lab/distrifuser/issues/24
    reproduction:
      python: "3.11"
      date: 2024-11-01
      install: [diffusers==0.27.2, huggingface-hub==0.26.2]
      script: import diffusers

  - id: hub-hffolder-removed
    problem: huggingface_hub 1.0 removed HfFolder.
    when: {huggingface-hub: ">=1"}
    users: {datasets: ">=2,<2.16"}
    blame: [huggingface-hub]
    symptoms:
      - cannot import name 'HfFolder' from 'huggingface_hub'
    remedy: {install: ["huggingface-hub<1"]}
    source: https://github.com/oobabooga/textgen/issues/7289
    reproduction:
      python: "3.11"
      date: 2025-11-01
      install: [datasets==2.15.0, huggingface-hub==1.0.1]
      script: import datasets

  - id: datasets-rejects-local-filesystem
    problem: >-
      With fsspec 2023.10 or later, datasets before 2.14.7 takes the local disk for a remote one,
      and load_dataset fails.
    when: {datasets: ">=2.5,<2.14.7", fsspec: ">=2023.10"}
    blame: [datasets, fsspec]
    symptoms:
      - Loading a (?:streaming )?dataset cached in a LocalFileSystem is not supported
    remedy: {install: ["fsspec<2023.9"]}
    covers: [datasets-glob-rejected-by-fsspec]
    source: https://github.com/huggingface/datasets/issues/6352
    reproduction:
      python: "3.11"
      date: 2023-10-25
      install: [datasets==2.14.4, fsspec==2023.10.0]
      then:
        - export HF_DATASETS_OFFLINE=1 HF_HOME=$PWD/hf
      script: |
        import datasets, pathlib
        pathlib.Path("train.txt").write_text("one line")
        print(datasets.load_dataset("text", data_files="train.txt"))

  - id: datasets-glob-rejected-by-fsspec
    severity: warning
    problem: >-
      fsspec 2023.12 rejects the patterns with which datasets before 2.18 looks for data files, so
      load_dataset fails on a folder or repository that doesn't list them.
    when: {datasets: ">=2,<2.18", fsspec: ">=2023.12"}
    blame: [datasets, fsspec]
    symptoms:
      - 'Invalid pattern: ''\*\*'' can only be an entire path component'
    remedy: {install: ["fsspec<2023.9"]}
    source: https://github.com/huggingface/datasets/issues/6737
    reproduction:
      python: "3.11"
      date: 2024-01-20
      install: [datasets==2.16.1]
      then:
        - pip install fsspec==2023.12.2
        - export HF_DATASETS_OFFLINE=1 HF_HOME=$PWD/hf
      script: |
        import datasets, pathlib
        pathlib.Path("corpus").mkdir(exist_ok=True)
        pathlib.Path("corpus/train.txt").write_text("one line")
        print(datasets.load_dataset("./corpus"))

  - id: pyarrow-pyextensiontype-removed
    problem: pyarrow 21 removed PyExtensionType, which datasets before 2.14.7 needs on import.
    when: {datasets: ">=2,<2.14.7", pyarrow: ">=21"}
    blame: [datasets, pyarrow]
    symptoms:
      - module 'pyarrow' has no attribute 'PyExtensionType'
    remedy: {install: ["pyarrow<21"]}
    source: https://github.com/apache/arrow/issues/47155
    reproduction:
      python: "3.11"
      date: 2025-08-01
      install: [datasets==2.14.5, pyarrow==21.0.0]
      script: import datasets

  - id: protobuf-generated-code-too-old
    problem: >-
      A package carries protobuf code generated before protoc 3.19, which protobuf 4.21 and later
      refuse to load. Upgrading the last package in the traceback is the better repair, if you can.
    blame: [protobuf]
    symptoms:
      - Descriptors cannot (?:not )?be created directly
    remedy: {install: ["protobuf>=3.20.3,<3.21"]}
    source: https://github.com/protocolbuffers/protobuf/issues/10064
    reproduction:
      python: "3.11"
      date: 2023-06-20
      install: [transformers==4.30.2, protobuf==4.23.3]
      script: from transformers.utils import sentencepiece_model_pb2

  - id: protobuf-older-than-generated-code
    problem: A package carries protobuf code generated for a newer protobuf than the installed one.
    blame: [protobuf]
    symptoms:
      - gencode [\d.]+ runtime [\d.]+ Runtime version cannot be older than the linked gencode
      - gencode (?:[67]\.[\d.]+ runtime 5|7\.[\d.]+ runtime 6)\.[\d.]+ Same major version is
      - cannot import name 'runtime_version' from 'google\.protobuf'
    remedy: {install: ["protobuf>{protobuf}"]}
    source: https://github.com/a2aproject/a2a-python/issues/192
    reproduction:
      python: "3.11"
      date: 2025-08-01
      install: [grpcio-health-checking==1.74.0]
      then:
        - pip install protobuf==5.29.5
      script: from grpc_health.v1 import health_pb2

  - id: peft-needs-newer-transformers
    problem: >-
      From 0.14 on, peft imports EncoderDecoderCache, which came with transformers 4.43. It declares
      no such floor.
    when: {peft: ">=0.14,<0.23", transformers: "<4.43"}
    blame: [peft, transformers]
    symptoms:
      - cannot import name '(?:EncoderDecoder)?Cache' from 'transformers'
    remedy: {install: ["peft<0.14"]}
    source: https://github.com/huggingface/peft/issues/2292
    not_reproduced: It needs torch.

  - id: peft-needs-hybridcache
    problem: transformers 5 removed HybridCache, which peft 0.16 and 0.17 need on import.
    when: {peft: ">=0.16,<0.18", transformers: ">=5"}
    blame: [peft]
    symptoms:
      - peft_model\.py[\s\S]{0,800}?cannot import name 'HybridCache' from 'transformers'
    remedy: {install: ["peft>=0.18"]}
    source: https://github.com/huggingface/transformers/issues/44351
    not_reproduced: It needs torch.

  - id: peft-needs-newer-accelerate
    problem: >-
      From 0.15 on, peft imports clear_device_cache, which came with accelerate 0.32. It declares a
      lower floor.
    when: {peft: ">=0.15,<0.23", accelerate: "<0.32"}
    blame: [peft, accelerate]
    symptoms:
      - cannot import name 'clear_device_cache' from 'accelerate\.utils\.memory'
    remedy: {install: ["accelerate>=0.32"]}
    source: https://github.com/nullquant/ComfyUI-BrushNet/issues/183
    not_reproduced: It needs torch.

  - id: safetensors-scrambles-strided-arrays
    severity: info
    problem: >-
      safetensors 0.8.0 silently saves wrong values for a NumPy array that is not C-contiguous, such
      as a transpose. Pass arrays through numpy.ascontiguousarray before saving them.
    when:  # From 5.13 on, transformers refuses to import with the older safetensors.
      - {safetensors: "==0.8.0", transformers: "<5.13"}
      - {safetensors: "==0.8.0", transformers: absent}
    blame: [safetensors]
    remedy: {install: ["safetensors>=0.7,<0.8"]}
    source: https://github.com/safetensors/safetensors/issues/825
    reproduction:
      python: "3.11"
      date: 2026-12-24
      install: [safetensors==0.8.0, numpy]
      script: |
        import numpy
        from safetensors.numpy import load, save
        turned = numpy.arange(6.0).reshape(2, 3).T
        assert (load(save({"a": turned}))["a"] == turned).all(), "other values came back"
