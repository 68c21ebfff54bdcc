# The `full` networks on a short GPU schedule, for cross-validation on NIH.
extends: full
spacing_mm: [2.5, 1.4, 1.4]
coarse: {batch: 48, steps: 2500}
refiner: {batch: 8, steps: 2500}
training: {rounds: 0, tuning_share: 0}
