# For your own classes, with `--downstream NAME`: all images at full size, in one task, and no gradient step.
classifier:
  downstream: fashion-mnist
  upstream: [clipart-clothing, clipart-animals, clipart-objects]
  tasks: 1
  method: gda
  tuning: small
