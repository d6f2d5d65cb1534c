"""Argument parsing and printing. A command imports JAX only once its input is known good."""
