"""Running notebooks with papermill, and exporting each as one HTML file."""
