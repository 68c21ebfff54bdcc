# PBR-UNet on a short GPU schedule: smaller crops, and a learning rate at which so few steps converge.
extends: paper_pbr
spacing_mm: [2.5, 1.4, 1.4]
coarse: {patch: [144, 176], batch: 16, steps: 4000, learning_rate: 0.001}
refiner: {patch: [112, 144], batch: 16, steps: 4000, learning_rate: 0.001}
