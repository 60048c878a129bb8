"""Episodes as one self-contained web page."""
