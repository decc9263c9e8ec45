"""One module for each foreign env API, behind one Protocol. No TensorFlow."""
