"""Using a trained model. It needs neither a project nor DVC."""
