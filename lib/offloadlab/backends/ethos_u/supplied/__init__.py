"""Checking a compiled file that the user supplies against its source."""
