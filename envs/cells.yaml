# The pinned combinations that we test. After an edit, run `./nox -s lock verify`.

# Locks take no release newer than this. `jaxproof gate --upgrade` moves it.
released_before: 2027-01-02T12:47:26Z

# Oldest JAX first. Of each accelerator's cells, `./nox -s train_*` uses the last that suits the device.
cells:
  - name: cpu-jax0.6.2-py3.11
    accelerator: cpu
    python: "3.11"
    jax: 0.6.2

  - name: cpu-jax0.7.2-py3.11-transformers4
    accelerator: cpu
    python: "3.11"
    jax: 0.7.2
    pins: [transformers<5]

  - name: cpu-jax0.8.3-py3.11
    accelerator: cpu
    python: "3.11"
    jax: 0.8.3

  - name: cpu-jax0.9.2-py3.13
    accelerator: cpu
    python: "3.13"
    jax: 0.9.2

  - name: cpu-jax0.10.2-py3.11
    accelerator: cpu
    python: "3.11"
    jax: 0.10.2

  - name: cpu-jax0.12.2-py3.13
    accelerator: cpu
    python: "3.13"
    jax: 0.12.2

  - name: cuda12-jax0.6.2-py3.11
    accelerator: cuda12
    python: "3.11"
    jax: 0.6.2
    pins:
      - nvidia-cudnn-cu12==9.8.*  # What its plugin was built with, and so the lowest that works.
      - nvidia-cublas-cu12<12.9  # With a later one, this cuDNN miscalculates on several GPUs.
      - nvidia-cusolver-cu12<11.7.4  # A later one needs a symbol from cuBLAS 12.9.

  - name: cuda12-jax0.12.1-py3.13-torch
    accelerator: cuda12
    python: "3.13"
    jax: 0.12.1
    pins: [torch==2.10.*]  # The last torch on CUDA 12's wheels.

  - name: cuda12-jax0.12.1-py3.13
    accelerator: cuda12
    python: "3.13"
    jax: 0.12.1

  - name: cuda13-jax0.11.2-py3.13
    accelerator: cuda13
    python: "3.13"
    jax: 0.11.2

  - name: cuda13-jax0.12.2-py3.13
    accelerator: cuda13
    python: "3.13"
    jax: 0.12.2

  - name: tpu-jax0.6.2-py3.11
    accelerator: tpu
    python: "3.11"
    jax: 0.6.2

  - name: tpu-jax0.12.1-py3.13
    accelerator: tpu
    python: "3.13"
    jax: 0.12.1

# These hold JAX and their pins, and not jaxproof's dependencies. Each runs its `script`, or with
# none the `libraries` check, and must fail with an error that contains its `signature`.
known_broken:
  - name: broken-haliax1.3-jax0.4.31
    accelerator: cpu
    python: "3.11"
    jax: 0.4.31
    pins: [haliax==1.3, equinox==0.11.4]
    script: |
      import haliax as hax
      hax.named_jit(lambda x: x + 1, {"batch": "data"})(hax.zeros(hax.Axis("batch", 2)))
    signature: No module named 'jax.experimental.maps'
    reason: JAX 0.4.31 removed jax.experimental.maps, which haliax 1.3 partitions with.
    remedy: Pin jax==0.4.30, or move to haliax==1.4.dev453 and JAX 0.6.2 to 0.10.2.

  - name: broken-haliax1.4-jax0.11.2
    accelerator: cpu
    python: "3.13"
    jax: 0.11.2
    pins: [haliax==1.4.dev453]
    script: |
      import haliax as hax
      embed = hax.Axis("embed", 2)
      hax.dot(hax.ones(embed), hax.ones(embed), axis=embed)
    signature: is_constant_dim
    reason: JAX 0.11 removed jax.core.is_constant_dim, which haliax 1.4 calls in dot and Linear.
    remedy: Uninstall haliax and install marin-haliax, or pin jax==0.10.2.

  - name: broken-cudnn9.5-jax0.6.2
    accelerator: cuda12
    python: "3.11"
    jax: 0.6.2
    pins: ["jax[cuda12-local]", torch==2.7.1]
    signature: cuDNN 9.5.1 is loaded, and the plugin was built with 9.8.0
    reason: torch 2.7 pins cuDNN 9.5, which is older than JAX's plugin was built with.
    remedy: Use torch 2.8 to 2.10, which pin cuDNN 9.10, or a CPU build of torch.

  - name: broken-cudnn-overwritten-jax0.12.1
    accelerator: cuda12
    python: "3.13"
    jax: 0.12.1
    pins: ["jax[cuda12]", torch==2.13.0]
    installed_last: [nvidia-cudnn-cu13, nvidia-nccl-cu13, nvidia-nvshmem-cu13]
    signature: nvidia-cudnn-cu13 has overwritten files of nvidia-cudnn-cu12
    reason: torch 2.11 and later bring CUDA 13's cuDNN, which has the same paths as CUDA 12's.
    remedy: Use jax[cuda13] beside this torch, or torch 2.10 beside jax[cuda12].

unsupported:
  - name: cuda11
    accelerator: cuda11
    jax: 0.4.25
    reason: JAX 0.4.25 was the last built for CUDA 11, and jaxproof needs 0.6.2 or later.
    remedy: >-
      Update the NVIDIA driver to 525.60.13 or later and use a CUDA 12 cell. CUDA comes from
      wheels, so the machine's own toolkit can stay as it is.
