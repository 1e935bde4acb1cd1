"""Previews and figures. This package does not import torch."""
