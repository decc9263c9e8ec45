"""A space as a nest of bounded leaves, and the way values go in and out. No TensorFlow."""
