"""The body of each stage in dvc.yaml. A project's stages/NAME.py calls the function NAME."""
