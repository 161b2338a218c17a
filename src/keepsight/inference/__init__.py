"""Using a trained model: predictions, and exports that load without a project."""
