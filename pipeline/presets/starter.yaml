# Runs from a fresh clone, in minutes on two CPU cores.
starter:
  downstream: fashion-mnist
  upstream: [clipart-clothing, clipart-animals, clipart-objects]
  tasks: 5
  image_size: 112
  shots: 16
  test_shots: 15
  tuning: small
