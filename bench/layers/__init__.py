"""Single layers of awkward shape, beside eager PyTorch and the limits of the card."""
