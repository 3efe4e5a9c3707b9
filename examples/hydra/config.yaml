steps: 10
optimizer:
  lr: 0.1
