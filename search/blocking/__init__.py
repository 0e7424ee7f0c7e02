"""Generated tilings of a loop nest, with the behaviour of oneDNN's blocking module."""
