.PHONY: run test

# `make run PRESET=starter-captions` first chooses that preset.
run:
	$(if $(PRESET),keepsight use $(PRESET))
	keepsight run

test:
	PYTHONPATH=src python -m pytest
