"""The explorer and the playgrounds, which need a running kernel."""
