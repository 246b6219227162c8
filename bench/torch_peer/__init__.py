"""Whole models in fp16 with data on the GPU: Laneway's Python package beside torch.compile."""
