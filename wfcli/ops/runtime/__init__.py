"""What every torch operator shares: argument conversion, padding, and dispatch to a back end."""
