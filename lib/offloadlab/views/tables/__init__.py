"""HTML tables, and the panels with which each kind of value shows itself."""
