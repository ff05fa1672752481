"""The side of the model manager that needs torch."""
