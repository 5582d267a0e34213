"""What every layer needs: errors, limits, safe file writing and the display hook."""
