"""The networks and their sampler. Tensors in, tensors out."""
