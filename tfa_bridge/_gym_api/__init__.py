"""One calling convention over every Gym generation, single and vector. No TensorFlow."""
