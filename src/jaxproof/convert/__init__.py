"""Hugging Face models and PEFT adapters, in and out.

A family (`families`) reads its config.json into an `Architecture`, and has one table of tensor
names. `layout` expands that table, and both `importing` and `export` follow it, so they can't
disagree.
"""
