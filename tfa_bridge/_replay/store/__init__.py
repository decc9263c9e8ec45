"""The embedded store: tables that live in the program's own process. It needs no TensorFlow."""
