"""One sampler for arrays (NumPy only), and one for tensors."""
