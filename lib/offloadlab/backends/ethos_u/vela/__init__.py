"""Arm's Vela compiler, run in a worker."""
