"""The procedure by which each kind of dataset is scored."""
