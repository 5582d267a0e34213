"""A converted or quantized model against its original."""
