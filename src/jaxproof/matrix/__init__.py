"""Locks, builds and verifies cells. The trainer and the proofs run only as processes in them."""
