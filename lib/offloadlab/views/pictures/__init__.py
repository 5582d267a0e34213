"""Pictures of graphs, drawn by Graphviz, and of samples."""
