"""The stages between a scan and a `Prediction`. Only the networks run on the model's device."""
