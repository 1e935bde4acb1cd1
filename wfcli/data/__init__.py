"""Training pairs: shapes, and a virtual scanner that looks at them."""
