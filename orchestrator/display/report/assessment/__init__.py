"""The sections on how good the model is. Each is a function of a `ModelValidation`."""
