# yaml-language-server: $schema=compat_matrix.schema.json
# Generated from envs/ by `jaxproof matrix --write`. Do not edit.
format: 1
cells:
- name: cpu-jax0.6.2-py3.11
  kind: cell
  accelerator: cpu
  jax: 0.6.2
  python: 3.11.2
  cudnn: null
  status: verified
  device: CPU
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: not_run
    compiled: not_run
    ran_on_device: passed
  reasons:
    libraries: A CPU cell has no accelerator.
    compiled: A CPU cell has no accelerator.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.6.2
    jaxlib: 0.6.2
    haliax: 1.4.dev453
    transformers: 5.27.1
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.6.2-py3.11
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.6.2-py3.11-f0f6d9af1a68
      id: sha256:97658fc7a6d98f119647c42f7d7c15f1d3b0d0986a9a8efb80f99dc61412e459
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T14:34:38+00:00'
    seconds: 224.5
    lock_sha256: 3c39b00cc89f8f27157ee7c667b6a20c7de12a1c57d3027ff21ae8473f8d20fe
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 173.0
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cpu-jax0.7.2-py3.11-transformers4
  kind: cell
  accelerator: cpu
  jax: 0.7.2
  python: 3.11.2
  cudnn: null
  status: verified
  device: CPU
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: not_run
    compiled: not_run
    ran_on_device: passed
  reasons:
    libraries: A CPU cell has no accelerator.
    compiled: A CPU cell has no accelerator.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.7.2
    jaxlib: 0.7.2
    haliax: 1.4.dev453
    transformers: 4.57.6
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.7.2-py3.11-transformers4
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.7.2-py3.11-29bb2f423e66
      id: sha256:8c86165cbcbee8c5c2726f17fc8c9e1301cf4d0469a885c997ab21d9ce6a7630
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T14:38:45+00:00'
    seconds: 246.2
    lock_sha256: 64f8267ffdc9a529c61951428018f1bc66eba0b49f337c23eb06608e8d9534c8
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 165.6
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 2.3e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cpu-jax0.8.3-py3.11
  kind: cell
  accelerator: cpu
  jax: 0.8.3
  python: 3.11.2
  cudnn: null
  status: verified
  device: CPU
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: not_run
    compiled: not_run
    ran_on_device: passed
  reasons:
    libraries: A CPU cell has no accelerator.
    compiled: A CPU cell has no accelerator.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.8.3
    jaxlib: 0.8.3
    haliax: 1.4.dev453
    transformers: 5.27.1
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.8.3-py3.11
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.8.3-py3.11-54730e287258
      id: sha256:634acc0d36df0632158bf73f124d0eb86c6921c440f9d58b1aff8a40041bb37a
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T14:43:02+00:00'
    seconds: 254.4
    lock_sha256: 4856fab7a094f79db4f2212fc4431592b86a5d94495eea7cb5ba6fa77d0f669c
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 171.5
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.7e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cpu-jax0.9.2-py3.13
  kind: cell
  accelerator: cpu
  jax: 0.9.2
  python: 3.13.5
  cudnn: null
  status: verified
  device: CPU
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: not_run
    compiled: not_run
    ran_on_device: passed
  reasons:
    libraries: A CPU cell has no accelerator.
    compiled: A CPU cell has no accelerator.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.9.2
    jaxlib: 0.9.2
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.9.2-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.9.2-py3.13-d4b706d339e4
      id: sha256:d96cb3f7a9ffa9ebbebb10852c17fabee5f7506ddc635bfef357de42174a740e
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T14:47:33+00:00'
    seconds: 267.1
    lock_sha256: 0dfd8d61cb5cb0c0c0d4d328822c967557ab723497201362e11a4bb8b0905bce
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 178.2
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 2.3e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cpu-jax0.10.2-py3.11
  kind: cell
  accelerator: cpu
  jax: 0.10.2
  python: 3.11.2
  cudnn: null
  status: verified
  device: CPU
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: not_run
    compiled: not_run
    ran_on_device: passed
  reasons:
    libraries: A CPU cell has no accelerator.
    compiled: A CPU cell has no accelerator.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.10.2
    jaxlib: 0.10.2
    haliax: 1.4.dev453
    transformers: 5.27.1
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.10.2-py3.11
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.10.2-py3.11-b33870b030a8
      id: sha256:4c87971bff60ca81824ac8f490f6280820a31068bed7f57ef775b6fa640b456c
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T14:51:54+00:00'
    seconds: 257.7
    lock_sha256: 49377cefe28f3c107e5e20af6d38797b0e198687fb3738c84e246181f006acf7
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 172.1
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cpu-jax0.12.1-py3.13
  kind: cell
  accelerator: cpu
  jax: 0.12.1
  python: 3.13.5
  cudnn: null
  status: verified
  device: CPU
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: not_run
    compiled: not_run
    ran_on_device: passed
  reasons:
    libraries: A CPU cell has no accelerator.
    compiled: A CPU cell has no accelerator.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.1
    jaxlib: 0.12.1
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.12.1-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.12.1-py3.13-3e36326060c0
      id: sha256:3c6bd84871bbf58657ebdb2d518affd72ac48213e78451cf5302fa1ed83edea1
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T14:55:57+00:00'
    seconds: 239.9
    lock_sha256: 2816aae8be4f4b6e25fe4a01cbe5aed3bb0b51e96564bba03028d6911e9c9c1b
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 149.2
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 2.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cuda12-jax0.6.2-py3.11
  kind: cell
  accelerator: cuda12
  jax: 0.6.2
  python: 3.11.2
  cudnn: 9.8.0.87
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: 'This machine has no NVIDIA GPU, or no driver for it: there is no nvidia-smi.'
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.6.2
    jaxlib: 0.6.2
    jax-cuda12-plugin: 0.6.2
    nvidia-cudnn-cu12: 9.8.0.87
    haliax: 1.4.dev453
    transformers: 5.27.1
  command: ./nox -s train_gpu_cuda12 -- CONFIG --cell cuda12-jax0.6.2-py3.11
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda12-jax0.6.2-cudnn9.8-py3.11-5dc9fe3de419
      id: sha256:a9e99c46d4ff58279e205a6d30657caf0430653fd6715b6347cb9c88807c67d0
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:02:38+00:00'
    seconds: 396.9
    lock_sha256: 5639714b2599c057bee883b1890304aec1228b8d0e48a4389830a892d8c7b56e
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 12.8.0
          loaded: 12.9.0
        cuDNN:
          wanted: 9.8.0
          loaded: 9.8.0
        cuBLAS:
          wanted: 12.8.3
          loaded: 12.8.5
        cuFFT:
          wanted: 11.3.3
          loaded: 11.4.1
        cuSOLVER:
          wanted: 11.7.2
          loaded: 11.7.3
        cuSPARSE:
          wanted: 12.5.7
          loaded: 12.5.10
      files_resolved: 30
      import_orders:
      - jax
    compilations:
    - device: RTX 3090
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked
      peak_bytes: 13386683008
      seconds: 7.2
    - device: H100
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked
      peak_bytes: 13386691712
      seconds: 6.8
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 164.2
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cuda12-jax0.12.1-py3.13-torch
  kind: cell
  accelerator: cuda12
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.10.2.21
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: 'This machine has no NVIDIA GPU, or no driver for it: there is no nvidia-smi.'
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.1
    jaxlib: 0.12.1
    jax-cuda12-plugin: 0.12.1
    nvidia-cudnn-cu12: 9.10.2.21
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
    torch: 2.10.0
  command: ./nox -s train_gpu_cuda12 -- CONFIG --cell cuda12-jax0.12.1-py3.13-torch
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda12-jax0.12.1-cudnn9.10-py3.13-0f1f0c0278c4
      id: sha256:6b6b7f9ed0750c28d5660d7a9cd4a4c545afc3137e1cf8e1463742053ea662e1
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:10:51+00:00'
    seconds: 488.2
    lock_sha256: 5096ce24f23d619ae4bd194c84693f38d0f51f3bd337bbc997cd8ec3f419e107
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 12.9.0
          loaded: 12.8.0
        cuDNN:
          wanted: 9.10.2
          loaded: 9.10.2
        cuBLAS:
          wanted: 12.9.1
          loaded: 12.8.4
        cuFFT:
          wanted: 11.4.1
          loaded: 11.3.3
        cuSOLVER:
          wanted: 11.7.5
          loaded: 11.7.3
        cuSPARSE:
          wanted: 12.5.10
          loaded: 12.5.8
      files_resolved: 33
      import_orders:
      - jax, torch
      - torch, jax
    compilations:
    - device: RTX 3090
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked (cudnn was lowered, and did not compile)
      peak_bytes: 12874207816
      seconds: 7.3
    - device: H100
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked (cudnn was lowered, and did not compile)
      peak_bytes: 13017876808
      seconds: 7.2
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 165.9
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 2.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cuda12-jax0.12.1-py3.13
  kind: cell
  accelerator: cuda12
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.29.0.40
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: 'This machine has no NVIDIA GPU, or no driver for it: there is no nvidia-smi.'
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.1
    jaxlib: 0.12.1
    jax-cuda12-plugin: 0.12.1
    nvidia-cudnn-cu12: 9.29.0.40
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_gpu_cuda12 -- CONFIG --cell cuda12-jax0.12.1-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda12-jax0.12.1-cudnn9.29-py3.13-430cc35a015b
      id: sha256:edfbb576086b40a1da5c25d883492a95ef91c4fb40598b573fb61a7b5ac89771
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:17:25+00:00'
    seconds: 383.7
    lock_sha256: 95a2790368f81124eb3d1d98031402861b389aba5f659fad337dfbff75c18b44
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 12.9.0
          loaded: 12.9.0
        cuDNN:
          wanted: 9.10.2
          loaded: 9.29.0
        cuBLAS:
          wanted: 12.9.1
          loaded: 12.9.3
        cuFFT:
          wanted: 11.4.1
          loaded: 11.4.1
        cuSOLVER:
          wanted: 11.7.5
          loaded: 11.7.5
        cuSPARSE:
          wanted: 12.5.10
          loaded: 12.5.10
      files_resolved: 33
      import_orders:
      - jax
    compilations:
    - device: RTX 3090
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked (cudnn was lowered, and did not compile)
      peak_bytes: 12874207816
      seconds: 7.7
    - device: H100
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked (cudnn was lowered, and did not compile)
      peak_bytes: 13017876808
      seconds: 7.0
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 152.8
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 2.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cuda13-jax0.11.2-py3.13
  kind: cell
  accelerator: cuda13
  jax: 0.11.2
  python: 3.13.5
  cudnn: 9.29.0.40
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: 'This machine has no NVIDIA GPU, or no driver for it: there is no nvidia-smi.'
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.11.2
    jaxlib: 0.11.2
    jax-cuda13-plugin: 0.11.2
    nvidia-cudnn-cu13: 9.29.0.40
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_gpu_cuda13 -- CONFIG --cell cuda13-jax0.11.2-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda13-jax0.11.2-cudnn9.29-py3.13-95f427c39f00
      id: sha256:f7603a69f51035175bd919b9110f49842d85a60a3836c08e616fdcc08244cf5c
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:23:41+00:00'
    seconds: 369.9
    lock_sha256: 8e668354d792e15dfff195c70d7782ae5f623e391e400764574cdd2eccee9a8a
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 13.0.0
          loaded: 13.5.0
        cuDNN:
          wanted: 9.12.0
          loaded: 9.29.0
        cuBLAS:
          wanted: 13.0.0
          loaded: 13.11.0
        cuFFT:
          wanted: 12.0.0
          loaded: 12.5.0
        cuSOLVER:
          wanted: 12.0.3
          loaded: 12.4.2
        cuSPARSE:
          wanted: 12.6.2
          loaded: 12.9.8
      files_resolved: 32
      import_orders:
      - jax
    compilations:
    - device: RTX 3090
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: cudnn
      peak_bytes: 12829102664
      seconds: 6.9
    - device: H100
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: cudnn
      peak_bytes: 12951792200
      seconds: 6.9
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 176.0
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: cuda13-jax0.12.1-py3.13
  kind: cell
  accelerator: cuda13
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.29.0.40
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: 'This machine has no NVIDIA GPU, or no driver for it: there is no nvidia-smi.'
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.1
    jaxlib: 0.12.1
    jax-cuda13-plugin: 0.12.1
    nvidia-cudnn-cu13: 9.29.0.40
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_gpu_cuda13 -- CONFIG --cell cuda13-jax0.12.1-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda13-jax0.12.1-cudnn9.29-py3.13-d9a9521d4524
      id: sha256:45909ab1cdf72b483ebcee3314ca00ccf6a709ff6a34db1af497953ac976b291
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:29:18+00:00'
    seconds: 332.0
    lock_sha256: 0138060dea2d5aea8e420e039130d706a329a837a5ecaa5f1e9f7f9b3927c31f
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 13.4.0
          loaded: 13.5.0
        cuDNN:
          wanted: 9.12.0
          loaded: 9.29.0
        cuBLAS:
          wanted: 13.7.0
          loaded: 13.11.0
        cuFFT:
          wanted: 12.4.0
          loaded: 12.5.0
        cuSOLVER:
          wanted: 12.3.2
          loaded: 12.4.2
        cuSPARSE:
          wanted: 12.8.6
          loaded: 12.9.8
      files_resolved: 33
      import_orders:
      - jax
    compilations:
    - device: RTX 3090
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked (cudnn was lowered, and did not compile)
      peak_bytes: 12874207816
      seconds: 7.1
    - device: H100
      devices: 2
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: blocked (cudnn was lowered, and did not compile)
      peak_bytes: 13017876808
      seconds: 6.9
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 140
      failed: 0
      skipped: 0
      seconds: 150.7
      corpus:
        origin: oracle
        sha256: d21cf319fc846b9eb2bf30935e3a884458ee720337804249100db926cd68aab4
        cases: 39
      exports_loaded_by_oracle: 43
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 2.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: tpu-jax0.6.2-py3.11
  kind: cell
  accelerator: tpu
  jax: 0.6.2
  python: 3.11.2
  cudnn: null
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: This machine has no TPU.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.6.2
    jaxlib: 0.6.2
    libtpu: 0.0.17.1
    haliax: 1.4.dev453
    transformers: 5.27.1
  command: ./nox -s train_tpu -- CONFIG --cell tpu-jax0.6.2-py3.11
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:tpu-jax0.6.2-py3.11-aa78d823c7d9
      id: sha256:e23c3743a0df454df719e98cebb3ce37022800c38263021ce9057a58c3744ed0
      base: sha256:f72fea9e5ae43ead50145d4350896687588a84e198b54ea16245a281a183759c
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-25T15:20:21+00:00'
    seconds: 485.2
    lock_sha256: b47856c6a2067862af36de46efd51ba7ee5dadd06072ad15ac825cada00902ee
    source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
    also_resolves: []
    libraries:
      versions:
        libtpu:
          wanted: 0.0.17.*
          loaded: 0.0.17.1
      files_resolved: 1
      import_orders:
      - jax
    compilations:
    - device: TPU v3
      devices: 8
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: plain
      peak_bytes: 6321907712
      seconds: 49.9
    - device: TPU v5e
      devices: 8
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: plain
      peak_bytes: 6299376128
      seconds: 100.4
    proofs:
      devices: 4 x cpu
      attention: plain
      passed: 72
      failed: 0
      skipped: 0
      seconds: 285.0
      corpus:
        origin: oracle
        sha256: d4661fee8f4df884945641c13aa5fffd777d5f2c13802a5a4bcb6a1e60c7a7fd
        cases: 12
      exports_loaded_by_oracle: 16
      drift:
        golden curve: 0.0
        oldest cell's checkpoint: 0.0
        newest cell's checkpoint: 1.2e-07
    device_proofs: null
- name: tpu-jax0.12.1-py3.13
  kind: cell
  accelerator: tpu
  jax: 0.12.1
  python: 3.13.5
  cudnn: null
  status: verified_without_device
  device: null
  rungs:
    locked: passed
    built: passed
    proved: passed
    libraries: passed
    compiled: passed
    ran_on_device: not_run
  reasons:
    ran_on_device: This machine has no TPU.
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.1
    jaxlib: 0.12.1
    libtpu: 0.0.53.3
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_tpu -- CONFIG --cell tpu-jax0.12.1-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:tpu-jax0.12.1-py3.13-6fd0763e3914
      id: sha256:49f85086d746166262d6ac97e18bfc587fcfe751c0464c805a905327aa628870
      base: sha256:ad34906c843d3777fb555bee019ef659abef60d37e618ecc4a28c2b21d5602fa
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-25T15:16:31+00:00'
    seconds: 476.4
    lock_sha256: 19e04b03d97d80c182c0bb7f122a8b879805afe75b5da494866ffd12a4c8b3c7
    source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
    also_resolves: []
    libraries:
      versions:
        libtpu:
          wanted: 0.0.53.*
          loaded: 0.0.53.3
      files_resolved: 1
      import_orders:
      - jax
    compilations:
    - device: TPU v3
      devices: 8
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: plain
      peak_bytes: 4924860416
      seconds: 39.8
    - device: TPU v5e
      devices: 8
      model: TinyLlama 1.1B, 16 x 2048 tokens, bfloat16
      attention: plain
      peak_bytes: 5098830336
      seconds: 111.7
    proofs:
      devices: 4 x cpu
      attention: plain
      passed: 72
      failed: 0
      skipped: 0
      seconds: 263.9
      corpus:
        origin: oracle
        sha256: d4661fee8f4df884945641c13aa5fffd777d5f2c13802a5a4bcb6a1e60c7a7fd
        cases: 12
      exports_loaded_by_oracle: 16
      drift:
        golden curve: 1.1e-07
        oldest cell's checkpoint: 1.2e-07
        newest cell's checkpoint: 0.0
    device_proofs: null
- name: broken-haliax1.3-jax0.4.31
  kind: known_broken
  accelerator: cpu
  jax: 0.4.31
  python: 3.11.2
  cudnn: null
  status: broken
  device: null
  rungs:
    locked: passed
    built: passed
    proved: failed
    libraries: not_run
    compiled: not_run
    ran_on_device: not_run
  reasons:
    proved: 'ModuleNotFoundError: No module named ''jax.experimental.maps'''
    libraries: A known-broken cell runs only its reproduction.
    compiled: A known-broken cell runs only its reproduction.
    ran_on_device: A known-broken cell runs only its reproduction.
  reason: JAX 0.4.31 removed jax.experimental.maps, which haliax 1.3 partitions with.
  remedy: Pin jax==0.4.30, or move to haliax==1.4.dev453 and JAX 0.6.2 to 0.10.2.
  surprise: null
  pins:
    jax: 0.4.31
    jaxlib: 0.4.31
    haliax: '1.3'
  command: ./nox -s verify -- broken-haliax1.3-jax0.4.31
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.4.31-py3.11-26df8121f91c
      id: sha256:9d02721b676ddc69eaba6ec7215f02369b265be06cc11a7668733d09cddbdab4
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:29:54+00:00'
    seconds: 29.3
    lock_sha256: 7ce3f5a066fa6f0b82367a15b103d3f059c7324b77c63be6598a2e603df9450a
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries: null
    compilations: []
    proofs: null
    device_proofs: null
- name: broken-haliax1.4-jax0.11.2
  kind: known_broken
  accelerator: cpu
  jax: 0.11.2
  python: 3.13.5
  cudnn: null
  status: broken
  device: null
  rungs:
    locked: passed
    built: passed
    proved: failed
    libraries: not_run
    compiled: not_run
    ran_on_device: not_run
  reasons:
    proved: 'AttributeError: jax.core.is_constant_dim was deprecated in JAX v0.10.0 and removed in JAX
      v0.11.0.'
    libraries: A known-broken cell runs only its reproduction.
    compiled: A known-broken cell runs only its reproduction.
    ran_on_device: A known-broken cell runs only its reproduction.
  reason: JAX 0.11 removed jax.core.is_constant_dim, which haliax 1.4 calls in dot and Linear.
  remedy: Uninstall haliax and install marin-haliax, or pin jax==0.10.2.
  surprise: null
  pins:
    jax: 0.11.2
    jaxlib: 0.11.2
    haliax: 1.4.dev453
  command: ./nox -s verify -- broken-haliax1.4-jax0.11.2
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.11.2-py3.13-6a18db2c39e8
      id: sha256:80b431635495d20037b5cb32d709fe8024ff3f8b9f731c83d582bd9996eae252
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:30:55+00:00'
    seconds: 59.7
    lock_sha256: bcbd113dd3bc18f441f517c3b3d70584987816afa65f8e1fefc2c2411dd426c7
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries: null
    compilations: []
    proofs: null
    device_proofs: null
- name: broken-cudnn9.5-jax0.6.2
  kind: known_broken
  accelerator: cuda12
  jax: 0.6.2
  python: 3.11.2
  cudnn: 9.5.1.17
  status: broken
  device: null
  rungs:
    locked: passed
    built: passed
    proved: not_run
    libraries: failed
    compiled: not_run
    ran_on_device: not_run
  reasons:
    proved: A known-broken cell runs only its reproduction.
    libraries: "The libraries are wrong:\n  - cuDNN 9.5.1 is loaded, and the plugin was built with 9.8.0"
    compiled: A known-broken cell runs only its reproduction.
    ran_on_device: A known-broken cell runs only its reproduction.
  reason: torch 2.7 pins cuDNN 9.5, which is older than JAX's plugin was built with.
  remedy: Use torch 2.8 to 2.10, which pin cuDNN 9.10, or a CPU build of torch.
  surprise: null
  pins:
    jax: 0.6.2
    jaxlib: 0.6.2
    jax-cuda12-plugin: 0.6.2
    nvidia-cudnn-cu12: 9.5.1.17
    torch: 2.7.1
  command: ./nox -s verify -- broken-cudnn9.5-jax0.6.2
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda12-jax0.6.2-cudnn9.5-py3.11-c0df75cde25c
      id: sha256:a8850db77d2eb5504b66af8dc68764c8a93b7d415cc36adfbd509331527b94d4
      base: sha256:79f169695a794b77f699e94fc1558cd010a49651b98a9ad0fbe1f7f05ee7316d
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:34:12+00:00'
    seconds: 196.0
    lock_sha256: bf75bcd06c7a23d7c872a1c284b8a8638f2bcfef919ce3d3843c9984397a5763
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 12.8.0
          loaded: 12.6.0
        cuDNN:
          wanted: 9.8.0
          loaded: 9.5.1
        cuBLAS:
          wanted: 12.8.3
          loaded: 12.6.4
        cuFFT:
          wanted: 11.3.3
          loaded: 11.3.0
        cuSOLVER:
          wanted: 11.7.2
          loaded: 11.7.1
        cuSPARSE:
          wanted: 12.5.7
          loaded: 12.5.4
      files_resolved: 31
      import_orders:
      - jax, torch
      - torch, jax
    compilations: []
    proofs: null
    device_proofs: null
- name: broken-cudnn-overwritten-jax0.12.1
  kind: known_broken
  accelerator: cuda12
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.29.0.40
  status: broken
  device: null
  rungs:
    locked: passed
    built: passed
    proved: not_run
    libraries: failed
    compiled: not_run
    ran_on_device: not_run
  reasons:
    proved: A known-broken cell runs only its reproduction.
    libraries: "The libraries are wrong:\n  - nvidia-cudnn-cu13 has overwritten files of nvidia-cudnn-cu12\n\
      \  - nvidia-nccl-cu13 has overwritten files of nvidia-nccl-cu12\n  - nvidia-nvshmem-cu13 has overwritten\
      \ files of nvidia-nvshmem-cu12"
    compiled: A known-broken cell runs only its reproduction.
    ran_on_device: A known-broken cell runs only its reproduction.
  reason: torch 2.11 and later bring CUDA 13's cuDNN, which has the same paths as CUDA 12's.
  remedy: Use jax[cuda13] beside this torch, or torch 2.10 beside jax[cuda12].
  surprise: null
  pins:
    jax: 0.12.1
    jaxlib: 0.12.1
    jax-cuda12-plugin: 0.12.1
    nvidia-cudnn-cu12: 9.29.0.40
    nvidia-cudnn-cu13: 9.20.0.48
    torch: 2.13.0
  command: ./nox -s verify -- broken-cudnn-overwritten-jax0.12.1
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda12-jax0.12.1-cudnn9.29-py3.13-25ac17ab6939
      id: sha256:19510014bd11edf943518d359a193ece2d3d0c7fe67342ef9dd49e3aa8a21aed
      base: sha256:7b0728c12caf4789b81cba834857a40533cc244a51bcae3fe0cb2c2dae43b4b2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-29T15:38:48+00:00'
    seconds: 270.3
    lock_sha256: 5ec78eee8811c0a14eef7e680a05f275154147e6c1214c1fc1a063b503be024a
    source_sha256: 9d5445b9d4083d310ddf9426147b60645d61a06832dd1822e2581ee9e7e47e8a
    also_resolves: []
    libraries:
      versions:
        CUDA runtime:
          wanted: 12.9.0
          loaded: 12.9.0
        cuDNN:
          wanted: 9.10.2
          loaded: 9.20.0
        cuBLAS:
          wanted: 12.9.1
          loaded: 12.9.3
        cuFFT:
          wanted: 11.4.1
          loaded: 11.4.1
        cuSOLVER:
          wanted: 11.7.5
          loaded: 11.7.5
        cuSPARSE:
          wanted: 12.5.10
          loaded: 12.5.10
      files_resolved: 44
      import_orders:
      - jax, torch
      - torch, jax
    compilations: []
    proofs: null
    device_proofs: null
- name: cuda11
  kind: unsupported
  accelerator: cuda11
  jax: 0.4.25
  python: null
  cudnn: null
  status: unsupported
  device: null
  rungs:
    locked: not_run
    built: not_run
    proved: not_run
    libraries: not_run
    compiled: not_run
    ran_on_device: not_run
  reasons:
    locked: It is unsupported.
    built: It is unsupported.
    proved: It is unsupported.
    libraries: It is unsupported.
    compiled: It is unsupported.
    ran_on_device: It is unsupported.
  reason: JAX 0.4.25 was the last built for CUDA 11, and jaxproof needs 0.6.2 or later.
  remedy: Update the NVIDIA driver to 525.60.13 or later and use a CUDA 12 cell. CUDA comes from wheels,
    so the machine's own toolkit can stay as it is.
  surprise: null
  pins: {}
  command: null
  published: []
  evidence: null
