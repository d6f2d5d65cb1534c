# The pinned combinations that we test. After an edit, run `./nox -s lock verify`.

# Locks take no release newer than this, so locking again gives the same pins.
released_before: 2026-12-25T00:00:00Z

# Oldest JAX first. `./nox` uses the last CPU cell that the machine can build.
cells:
  - name: cpu-jax0.6.2-py3.11
    accelerator: cpu
    python: "3.11"
    jax: 0.6.2

  - name: cpu-jax0.12.1-py3.13
    accelerator: cpu
    python: "3.13"
    jax: 0.12.1
