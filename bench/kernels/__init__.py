"""Attention, GEMMs and convolutions that fill the card, beside the libraries that PyTorch calls."""
