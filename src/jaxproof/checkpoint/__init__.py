"""Checkpoints: the store, which ones to keep, and how two trees of arrays differ."""
