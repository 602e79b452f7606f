"""What a fitted router computes, written once for both tensors and NumPy arrays.

A function's first argument holds the fitted weights as attributes: a torch module, or a namespace
of arrays. Tensors serve fitting and export. Arrays serve routing, with no need to import torch.
"""
