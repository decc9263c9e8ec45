"""What is installed, the choice of Keras, loading TF-Agents, and the doctor. No TensorFlow."""
