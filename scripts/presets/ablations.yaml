# A shortened schedule for `crossvalidate --ablations`: about an hour on one CPU core.
coarse: {steps: 1000}
refiner:
  {encoder: resnet18, pretrained: true, widths: [24, 48, 96, 128], patch: [80, 112], batch: 10, steps: 500,
   learning_rate: 0.002}
shape: {enabled: false}
training: {rounds: 0, tuning_share: 0}
