# Small networks and a short schedule: enough for phantoms, and not for real CT.
coarse: {widths: [16, 32, 48], patch: [64, 64], batch: 8, steps: 400, learning_rate: 0.008}
refiner: {widths: [16, 32, 48], patch: [64, 96], batch: 8, steps: 400, learning_rate: 0.008}
training: {rounds: 0, tuning_share: 0}
