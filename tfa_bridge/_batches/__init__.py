"""Many lanes behind one interface, each going FIRST, MID..., LAST, FIRST. No TensorFlow."""
