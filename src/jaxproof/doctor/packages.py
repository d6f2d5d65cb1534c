"""The libraries that the doctor looks at."""

# Distributions and the module to import.
CORE = {"numpy": "numpy", "ml-dtypes": "ml_dtypes", "scipy": "scipy.linalg", "jax": "jax"}
ON_JAX = {
    "jaxtyping": "jaxtyping",
    "chex": "chex",
    "optax": "optax",
    "equinox": "equinox",
    "haliax": "haliax",
    "marin-haliax": "haliax",
    "orbax-checkpoint": "orbax.checkpoint",
    "flax": "flax.linen",
    "dm-haiku": "haiku",
    "tensorflow-probability": "tensorflow_probability.substrates.jax.distributions",
}
ON_A_GPU = {"transformer-engine-jax": "transformer_engine.jax"}
# These need no JAX, and get a process of their own. transformers defers its real imports.
BESIDE_JAX = {
    "tensorstore": "tensorstore",
    "safetensors": "safetensors.numpy",
    "tokenizers": "tokenizers",
    "huggingface-hub": "huggingface_hub.file_download",
    "transformers": "transformers.models.auto.tokenization_auto",
    "datasets": "datasets",
    "diffusers": "diffusers",
}
LIBRARIES = (*CORE, "jaxlib", *ON_JAX, *BESIDE_JAX, "torch")

DISTRIBUTIONS = {
    "aqt": "aqtp",
    "cv2": "opencv-python",
    "google.protobuf": "protobuf",
    "haiku": "dm-haiku",
    "np": "numpy",
    "orbax": "orbax-checkpoint",
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "yaml": "pyyaml",
}
"""Modules that are not named for their distribution. A log comes with no installer's records."""
