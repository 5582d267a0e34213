"""Generated tests of a backend."""
