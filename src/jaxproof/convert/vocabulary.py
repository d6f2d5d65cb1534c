"""Gives a model's embeddings more rows, for a larger tokenizer."""

from dataclasses import replace

import numpy as np

from jaxproof.convert.description import Description
from jaxproof.models.initialization import HostWeights


def with_vocab_size(description: Description, size: int) -> Description:
    return replace(
        description, settings=description.settings.model_copy(update={"vocab_size": size})
    )


def grown(description: Description, weights: HostWeights) -> HostWeights:
    """`weights`, with as many rows as `description` has tokens.

    A new row is the mean of the old. A new token then starts with the mean logit, and takes
    almost no probability from the others, as a row of zeros or of noise could.
    """
    axes = description.architecture.weight_axes()
    for name, weight in weights:
        if (added := axes[name].get("vocab", 0) - weight.shape[0]) <= 0:
            yield name, weight
            continue
        old = np.asarray(weight)
        mean = old.mean(axis=0, dtype=np.float64, keepdims=True).astype(old.dtype)
        yield name, np.concatenate([old, mean.repeat(added, axis=0)])
