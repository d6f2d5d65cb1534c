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
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.6.2-py3.11-884b9ec1ec9a
      id: sha256:860a6a1aa3a1ea93e94a2eed2c47cc244220f43c774be7e7c1d345dc9c6e77f2
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:09:45+00:00'
    seconds: 425.5
    lock_sha256: d97ac5ca94a1e60b5de61b84b72a45de8b1ddc395fe7242f123588ac331e0085
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 379.0
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.8e-07
        newest cell's checkpoint: 1.1e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:02:41+00:00'
      built: '2027-01-02T13:03:09+00:00'
      proved: '2027-01-02T13:09:44+00:00'
      ran_on_device: '2027-01-02T13:09:44+00:00'
- name: cpu-jax0.7.2-py3.11-transformers4
  kind: cell
  accelerator: cpu
  jax: 0.7.2
  python: 3.11.2
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.7.2-py3.11-807bee7d5077
      id: sha256:d8cca4d9414169bccf2c05685930fc2b61a6a57fb91ae29c2732894d390fc3a8
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:17:28+00:00'
    seconds: 463.6
    lock_sha256: 650dd8577835dc8d45e370de59ceea7bd8520dfd1e54d26f7f26eb9aafa7459b
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 310.8
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.2e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 2.3e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:09:53+00:00'
      built: '2027-01-02T13:12:02+00:00'
      proved: '2027-01-02T13:17:28+00:00'
      ran_on_device: '2027-01-02T13:17:28+00:00'
- name: cpu-jax0.8.3-py3.11
  kind: cell
  accelerator: cpu
  jax: 0.8.3
  python: 3.11.2
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.8.3-py3.11-4e0bd61cb355
      id: sha256:1c1413ccb39d7ddaf7c1a1eb57613a5f27ea417ea97fb474d6e9eccc38094495
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:23:30+00:00'
    seconds: 357.7
    lock_sha256: 41e97fe8b7e37d7e9d56c4644d9f15d773e5ace476511e24f7d8af1171d70bf9
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 240.9
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 2.3e-07
        newest cell's checkpoint: 1.1e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:17:38+00:00'
      built: '2027-01-02T13:19:13+00:00'
      proved: '2027-01-02T13:23:29+00:00'
      ran_on_device: '2027-01-02T13:23:29+00:00'
- name: cpu-jax0.9.2-py3.13
  kind: cell
  accelerator: cpu
  jax: 0.9.2
  python: 3.13.5
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.9.2-py3.13-9fb3f9960927
      id: sha256:85db61065c9c1b50743d581369a60407c50abda18a563efdbb5b4af4cfb3b5a4
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:30:00+00:00'
    seconds: 385.4
    lock_sha256: 4650a3127fb142656c28c0c1c72581eca2ad172f8f291479fc7ce7e429e9ef94
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 253.2
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.7e-07
        newest cell's checkpoint: 1.2e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:23:36+00:00'
      built: '2027-01-02T13:25:30+00:00'
      proved: '2027-01-02T13:29:59+00:00'
      ran_on_device: '2027-01-02T13:29:59+00:00'
- name: cpu-jax0.10.2-py3.11
  kind: cell
  accelerator: cpu
  jax: 0.10.2
  python: 3.11.2
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.10.2-py3.11-f69695975952
      id: sha256:844d5c715a70c907f431e906fbe3784783c2dfd66bf2b29eaa09e173734b04bc
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:35:57+00:00'
    seconds: 353.5
    lock_sha256: 1bb0adb5264065875bd0bdd23ef3d9b37dd3987fba14f80b3d96a388bd31fb7c
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 237.8
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.7e-07
        newest cell's checkpoint: 6.0e-08
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:30:06+00:00'
      built: '2027-01-02T13:31:44+00:00'
      proved: '2027-01-02T13:35:57+00:00'
      ran_on_device: '2027-01-02T13:35:57+00:00'
- name: cpu-jax0.12.2-py3.13
  kind: cell
  accelerator: cpu
  jax: 0.12.2
  python: 3.13.5
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.2
    jaxlib: 0.12.2
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_cpu -- CONFIG --cell cpu-jax0.12.2-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.12.2-py3.13-b3c94c35874f
      id: sha256:89c28171f85e191c0549929caf80d667980b23dd21c3b7cf9a1088e2fdd56a0a
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T12:55:21+00:00'
    seconds: 466.4
    lock_sha256: 2516cfd5b8a62ad76b4ac40b65d72800606ce708cb696de829d6c9747c9680e7
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves:
    - Linux aarch64
    - macOS arm64
    libraries: null
    compilations: []
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 317.7
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.8e-07
        newest cell's checkpoint: 0.0
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T12:47:42+00:00'
      built: '2027-01-02T12:49:46+00:00'
      proved: '2027-01-02T12:55:21+00:00'
      ran_on_device: '2027-01-02T12:55:21+00:00'
- name: cuda12-jax0.6.2-py3.11
  kind: cell
  accelerator: cuda12
  jax: 0.6.2
  python: 3.11.2
  cudnn: 9.8.0.87
  lowest_driver: 525.60.13
  lowest_capability: '5.2'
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cuda12-jax0.6.2-cudnn9.8-py3.11-4def5cc07192
      id: sha256:1eddb70525a07433b4d71a3896da0b2c86fa84f2781c6c9a66dd37230e07a550
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:44:51+00:00'
    seconds: 530.0
    lock_sha256: d4840860d663070373373eba2bda3f05693af7b4c1ebc915c843aeaf45154f1d
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8336252300
      seconds: 9.7
      bytes_moved: 59909271200
      kernel_launches: 866
    - device: H100
      devices: 2
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8186706572
      seconds: 8.7
      bytes_moved: 57173649684
      kernel_launches: 874
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 242.3
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.8e-07
        newest cell's checkpoint: 1.1e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:36:03+00:00'
      built: '2027-01-02T13:40:09+00:00'
      proved: '2027-01-02T13:44:27+00:00'
      libraries: '2027-01-02T13:44:29+00:00'
      compiled: '2027-01-02T13:44:51+00:00'
- name: cuda12-jax0.12.1-py3.13-torch
  kind: cell
  accelerator: cuda12
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.10.2.21
  lowest_driver: 525.60.13
  lowest_capability: '5.2'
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cuda12-jax0.12.1-cudnn9.10-py3.13-e63b1d34b426
      id: sha256:01ef398c70188b6825dd763cfc9f346ec8130275df3200d0e2d56437212ce563
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:55:28+00:00'
    seconds: 630.0
    lock_sha256: 0cffff5c0b296e41cbb2a8a99b61656d7eb4565d99209c73c2a8b120d270efec
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8424592964
      seconds: 9.3
      bytes_moved: 58115913391
      kernel_launches: 843
    - device: H100
      devices: 2
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8230744132
      seconds: 8.3
      bytes_moved: 55489905837
      kernel_launches: 833
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 216.1
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 2.3e-07
        newest cell's checkpoint: 1.1e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:45:00+00:00'
      built: '2027-01-02T13:51:09+00:00'
      proved: '2027-01-02T13:55:01+00:00'
      libraries: '2027-01-02T13:55:06+00:00'
      compiled: '2027-01-02T13:55:28+00:00'
- name: cuda12-jax0.12.1-py3.13
  kind: cell
  accelerator: cuda12
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.29.0.40
  lowest_driver: 525.60.13
  lowest_capability: '7.5'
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cuda12-jax0.12.1-cudnn9.29-py3.13-f20c2a116b14
      id: sha256:38d1f260e33567f6233066901da12ee8a9256cb5f9424f99976628a6d0917f26
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:04:46+00:00'
    seconds: 547.3
    lock_sha256: 6fa2da5a33b3a40e3c68d33e8c664eed3572b1599776401d765e487d5bf47c38
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8424592964
      seconds: 10.2
      bytes_moved: 58115913391
      kernel_launches: 843
    - device: H100
      devices: 2
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8230744132
      seconds: 8.0
      bytes_moved: 55489905837
      kernel_launches: 833
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 261.0
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 2.3e-07
        newest cell's checkpoint: 1.1e-07
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T13:55:41+00:00'
      built: '2027-01-02T13:59:43+00:00'
      proved: '2027-01-02T14:04:22+00:00'
      libraries: '2027-01-02T14:04:24+00:00'
      compiled: '2027-01-02T14:04:46+00:00'
- name: cuda13-jax0.11.2-py3.13
  kind: cell
  accelerator: cuda13
  jax: 0.11.2
  python: 3.13.5
  cudnn: 9.29.0.40
  lowest_driver: '580'
  lowest_capability: '7.5'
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cuda13-jax0.11.2-cudnn9.29-py3.13-46b6c8bf603e
      id: sha256:4acdc2c87ace10284f4e2679fb317a025a5fcd3852c13f6a22ed4d9378eeb740
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:12:56+00:00'
    seconds: 482.3
    lock_sha256: e330e2d57577a3c917d530ae4299abe51131d877dd347a47757926596aa631c9
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8353029956
      seconds: 10.2
      bytes_moved: 59722331695
      kernel_launches: 847
    - device: H100
      devices: 2
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8253814340
      seconds: 9.2
      bytes_moved: 57096324141
      kernel_launches: 837
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 236.6
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.7e-07
        newest cell's checkpoint: 6.0e-08
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:04:56+00:00'
      built: '2027-01-02T14:08:18+00:00'
      proved: '2027-01-02T14:12:31+00:00'
      libraries: '2027-01-02T14:12:34+00:00'
      compiled: '2027-01-02T14:12:56+00:00'
- name: cuda13-jax0.12.2-py3.13
  kind: cell
  accelerator: cuda13
  jax: 0.12.2
  python: 3.13.5
  cudnn: 9.29.0.40
  lowest_driver: '580'
  lowest_capability: '7.5'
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
  unavailable: null
  last_passed: {}
  reason: null
  remedy: null
  surprise: null
  pins:
    jax: 0.12.2
    jaxlib: 0.12.2
    jax-cuda13-plugin: 0.12.2
    nvidia-cudnn-cu13: 9.29.0.40
    marin-haliax: 0.2.227.dev40316220070
    transformers: 5.27.1
  command: ./nox -s train_gpu_cuda13 -- CONFIG --cell cuda13-jax0.12.2-py3.13
  published: []
  evidence:
    runner: docker
    image:
      tag: jaxproof:cuda13-jax0.12.2-cudnn9.29-py3.13-30c5b336d3bb
      id: sha256:d5d260fe297fe95400e6d3dba2ed0359ddd8abe2b7cd0d8ccddfa1d4390ad6d4
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T13:02:24+00:00'
    seconds: 419.6
    lock_sha256: 976fd5eef260d6ac9813fb61dd8a45973533606dd5800823cc146e1b7fb4ecfa
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8424593476
      seconds: 8.7
      bytes_moved: 58119321963
      kernel_launches: 953
    - device: H100
      devices: 2
      model: 4 layers of TinyLlama, 32 x 2048 packed, bfloat16
      attention: cudnn
      peak_bytes: 8186705988
      seconds: 7.9
      bytes_moved: 55494273889
      kernel_launches: 939
    proofs:
      devices: 4 x cpu
      attention: blocked, splash (interpreted)
      passed: 180
      failed: 0
      skipped: 0
      seconds: 191.7
      corpus:
        origin: oracle
        sha256: dcf683d73e10d12e35df2d53d56a93c9e79257e0bfa80c108997b9b7e4dd5857
        cases: 50
      exports_loaded_by_oracle: 54
      drift:
        golden curve: 1.8e-07
        newest cell's checkpoint: 0.0
        oldest cell's checkpoint: 1.2e-07
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T12:55:26+00:00'
      built: '2027-01-02T12:58:33+00:00'
      proved: '2027-01-02T13:02:01+00:00'
      libraries: '2027-01-02T13:02:04+00:00'
      compiled: '2027-01-02T13:02:24+00:00'
- name: tpu-jax0.6.2-py3.11
  kind: cell
  accelerator: tpu
  jax: 0.6.2
  python: '3.11'
  cudnn: null
  lowest_driver: null
  lowest_capability: null
  status: unverified
  device: null
  rungs:
    locked: passed
    built: not_run
    proved: not_run
    libraries: not_run
    compiled: not_run
    ran_on_device: not_run
  reasons:
    locked: The pin of libtpu suits this JAX, but was not checked against an index.
    built: The package index does not serve libtpu.
    proved: The package index does not serve libtpu.
    libraries: The package index does not serve libtpu.
    compiled: The package index does not serve libtpu.
    ran_on_device: This machine has no TPU.
  unavailable: libtpu
  last_passed:
    built:
      date: '2026-12-25T15:20:21+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: b47856c6a2067862af36de46efd51ba7ee5dadd06072ad15ac825cada00902ee
      inputs_sha256: null
    proved:
      date: '2026-12-25T15:20:21+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: b47856c6a2067862af36de46efd51ba7ee5dadd06072ad15ac825cada00902ee
      inputs_sha256: null
    libraries:
      date: '2026-12-25T15:20:21+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: b47856c6a2067862af36de46efd51ba7ee5dadd06072ad15ac825cada00902ee
      inputs_sha256: null
    compiled:
      date: '2026-12-25T15:20:21+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: b47856c6a2067862af36de46efd51ba7ee5dadd06072ad15ac825cada00902ee
      inputs_sha256: null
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
    image: null
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:13:05+00:00'
    seconds: 2.3
    lock_sha256: 7fddfb377e70352f9e38ca81d23e7e4a7a97126a10bc836072458cc71b5f6ab0
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves: []
    libraries: null
    compilations: []
    proofs: null
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:13:05+00:00'
- name: tpu-jax0.12.1-py3.13
  kind: cell
  accelerator: tpu
  jax: 0.12.1
  python: '3.13'
  cudnn: null
  lowest_driver: null
  lowest_capability: null
  status: unverified
  device: null
  rungs:
    locked: passed
    built: not_run
    proved: not_run
    libraries: not_run
    compiled: not_run
    ran_on_device: not_run
  reasons:
    locked: The pin of libtpu suits this JAX, but was not checked against an index.
    built: The package index does not serve libtpu.
    proved: The package index does not serve libtpu.
    libraries: The package index does not serve libtpu.
    compiled: The package index does not serve libtpu.
    ran_on_device: This machine has no TPU.
  unavailable: libtpu
  last_passed:
    built:
      date: '2026-12-25T15:16:31+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: 19e04b03d97d80c182c0bb7f122a8b879805afe75b5da494866ffd12a4c8b3c7
      inputs_sha256: null
    proved:
      date: '2026-12-25T15:16:31+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: 19e04b03d97d80c182c0bb7f122a8b879805afe75b5da494866ffd12a4c8b3c7
      inputs_sha256: null
    libraries:
      date: '2026-12-25T15:16:31+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: 19e04b03d97d80c182c0bb7f122a8b879805afe75b5da494866ffd12a4c8b3c7
      inputs_sha256: null
    compiled:
      date: '2026-12-25T15:16:31+00:00'
      hardware: Linux x86_64, AMD EPYC, 2 cores
      source_sha256: 1caf0f3acfab970c9f24e51bcbac68b491a695dde81c5c317f2c41f21a5f3e39
      lock_sha256: 19e04b03d97d80c182c0bb7f122a8b879805afe75b5da494866ffd12a4c8b3c7
      inputs_sha256: null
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
    image: null
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:13:08+00:00'
    seconds: 2.0
    lock_sha256: 1111eba5c16f35b2b9ecd58b3162e251a9a385725ec6b8f4b0116bcadd935836
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves: []
    libraries: null
    compilations: []
    proofs: null
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:13:08+00:00'
- name: broken-haliax1.3-jax0.4.31
  kind: known_broken
  accelerator: cpu
  jax: 0.4.31
  python: 3.11.2
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.4.31-py3.11-9a781ca11f3e
      id: sha256:142a67990c5124c1401cc78bab0d257ca3acb12feb60467bae8cebde1decd2ef
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:14:08+00:00'
    seconds: 59.5
    lock_sha256: 7ce3f5a066fa6f0b82367a15b103d3f059c7324b77c63be6598a2e603df9450a
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves: []
    libraries: null
    compilations: []
    proofs: null
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:13:09+00:00'
      built: '2027-01-02T14:14:05+00:00'
      proved: '2027-01-02T14:14:08+00:00'
- name: broken-haliax1.4-jax0.11.2
  kind: known_broken
  accelerator: cpu
  jax: 0.11.2
  python: 3.13.5
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cpu-jax0.11.2-py3.13-931da1a9a11f
      id: sha256:4ddf1622435f6b277e33715d46081e438a0902ec3ebbdbbb15287956528f3836
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:16:07+00:00'
    seconds: 116.3
    lock_sha256: bcbd113dd3bc18f441f517c3b3d70584987816afa65f8e1fefc2c2411dd426c7
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
    also_resolves: []
    libraries: null
    compilations: []
    proofs: null
    device_proofs: null
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:14:13+00:00'
      built: '2027-01-02T14:16:04+00:00'
      proved: '2027-01-02T14:16:07+00:00'
- name: broken-cudnn9.5-jax0.6.2
  kind: known_broken
  accelerator: cuda12
  jax: 0.6.2
  python: 3.11.2
  cudnn: 9.5.1.17
  lowest_driver: 525.60.13
  lowest_capability: '5.2'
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cuda12-jax0.6.2-cudnn9.5-py3.11-d8d35ca2be2d
      id: sha256:cfa7cb58b736aba5a74e6698147d1f948c15450ceffebbd6c1f17cffca6589ce
      base: sha256:3ea67a34950263aaac7cca904125390c17d8891a83ff04984ccdbf77a778e092
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:22:03+00:00'
    seconds: 348.6
    lock_sha256: bf75bcd06c7a23d7c872a1c284b8a8638f2bcfef919ce3d3843c9984397a5763
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:16:16+00:00'
      built: '2027-01-02T14:21:55+00:00'
      libraries: '2027-01-02T14:22:03+00:00'
- name: broken-cudnn-overwritten-jax0.12.1
  kind: known_broken
  accelerator: cuda12
  jax: 0.12.1
  python: 3.13.5
  cudnn: 9.29.0.40
  lowest_driver: 525.60.13
  lowest_capability: '7.5'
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
  unavailable: null
  last_passed: {}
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
      tag: jaxproof:cuda12-jax0.12.1-cudnn9.29-py3.13-062d14a9348a
      id: sha256:0acc00c7f1c3593f2a8a539285313e3f1dbfb28335b0e0d1c622b0e8d21e8517
      base: sha256:5c0aa52b781496075371a9dcff7e4101e96c7c4aa5154ffbedb8de8414967533
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2027-01-02T14:29:50+00:00'
    seconds: 452.0
    lock_sha256: 5ec78eee8811c0a14eef7e680a05f275154147e6c1214c1fc1a063b503be024a
    source_sha256: 543e3d632cebcc647364075d590ee6dd80d1a6670146d8b49bff73dd03d2e81a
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
    benchmark: null
    rung_dates:
      locked: '2027-01-02T14:22:19+00:00'
      built: '2027-01-02T14:29:39+00:00'
      libraries: '2027-01-02T14:29:50+00:00'
- name: cuda11
  kind: unsupported
  accelerator: cuda11
  jax: 0.4.25
  python: null
  cudnn: null
  lowest_driver: null
  lowest_capability: null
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
  unavailable: null
  last_passed: {}
  reason: JAX 0.4.25 was the last built for CUDA 11, and jaxproof needs 0.6.2 or later.
  remedy: Update the NVIDIA driver to 525.60.13 or later and use a CUDA 12 cell. CUDA comes from wheels,
    so the machine's own toolkit can stay as it is.
  surprise: null
  pins: {}
  command: null
  published: []
  evidence: null
