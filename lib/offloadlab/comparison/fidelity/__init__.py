"""A quantized model against its float original."""
