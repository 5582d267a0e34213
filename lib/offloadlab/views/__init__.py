"""Pictures, plots and tables of graphs, plans and comparisons."""
