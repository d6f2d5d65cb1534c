"""transformers on torch, as the judge. This runs only in the oracle's own environment."""
