"""The property suite. Run it with `jaxproof verify`, or with `python -m jaxproof.proofs`."""
