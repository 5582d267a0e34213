"""The widgets behind `ol.playground`."""
