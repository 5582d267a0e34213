"""What executes regions."""
