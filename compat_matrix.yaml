# Generated from envs/evidence by `jaxproof verify`. Do not edit.
cells:
- name: cpu-jax0.6.2-py3.11
  accelerator: cpu
  jax: 0.6.2
  python: 3.11.2
  status: verified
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
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.6.2-py3.11-def6899e17b0
      id: sha256:26d4ef603aa90cf49f0fcfbc0650295d4e5eda2da81f2ea4eabc016e46347ca9
      base: sha256:d355ab4100e096235988d2caed37bbec8f3233301607c006390e5a604ddcaae2
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-25T11:03:01+00:00'
    lock_sha256: 5c7e7ef0106024be6b3e3e41d5403b1b3da193883de7b21a70c6c3f5d5a3a9f0
    source_sha256: 3db4eac3a8837fdee09b2e92b29291cb766ed01fefd8549db09416466a960834
- name: cpu-jax0.12.1-py3.13
  accelerator: cpu
  jax: 0.12.1
  python: 3.13.5
  status: verified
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
  evidence:
    runner: docker
    image:
      tag: jaxproof:cpu-jax0.12.1-py3.13-056d47cd367a
      id: sha256:ae31f8132a4723bb465f568e6225b381c5d2468b519d9a804182c6d1142c433c
      base: sha256:a2c97772f5d9068b7c05ce4f69b170f2806a18f8d10dc3e44d29f94030c91838
    hardware: Linux x86_64, AMD EPYC, 2 cores
    date: '2026-12-25T11:07:16+00:00'
    lock_sha256: 4505a719b1cc85bdf0c901bb15d1faf543a43feaa1b28147bbe722ed692d6b69
    source_sha256: 3db4eac3a8837fdee09b2e92b29291cb766ed01fefd8549db09416466a960834
