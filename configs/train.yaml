# python -m monai.bundle run training --config_file configs/train.yaml --dataset_dir DATASET --output_dir RUN
#
# The workflow plans the dataset, and runs the stages of `pancreaseg.training.stages.planned_stages`. Each stage that
# trains a network builds `train#trainer` anew, with `fit` set to that network. Sizes and rates come from RUN/plan.json.
imports:
  - $from pancreaseg.bundle_config import run
  - $from pancreaseg.devices import choose_device
  - $from pancreaseg.devices import has_fast_bfloat16
  - $from pancreaseg.paths import BUNDLE_ROOT
  - $from pancreaseg.ranks import rank
  - $from pancreaseg.training.fit import loader_start
  - $from pancreaseg.training.fit import loader_workers
  - $from pancreaseg.training.fit import trainable

bundle_root: $str(BUNDLE_ROOT)
dataset_dir: null
manifest: null # a table that gives each scan's patient
output_dir: runs/default
preset: null # default, paper_pbr, paper_bayes, starter, full, or a YAML file
fold: null # 0 to 3: hold that fold out, and report on it
init: null # a model folder to fine-tune
minutes: null # a time budget
memory_gb: null # a memory budget for the planner
cache_dir: null # RUN/cache unless given
seed: null # 0, or what the run began with
device: $choose_device() # CUDA, MPS or CPU, whichever is there
distributed: false
val_interval: 20 # epochs of 100 steps

chosen_device: $choose_device(@device)
loaders: $loader_workers(@chosen_device) # processes that cut patches
whole_config: null # `run` puts this config here, with its overrides

workflow:
  _target_: pancreaseg.training.workflow.TrainingWorkflow
  dataset_dir: "@dataset_dir"
  manifest: "@manifest"
  output_dir: "@output_dir"
  device: "@chosen_device"
  preset: "@preset"
  fold: "@fold"
  init: "@init"
  minutes: "@minutes"
  memory_gb: "@memory_gb"
  seed: "@seed"
  cache_dir: "@cache_dir"
  config: "@whole_config"

# For MONAI's tools: the whole model that this bundle ships.
network_def:
  _target_: pancreaseg.networks.model.load_model
  model_dir: $@bundle_root + '/models'

fit: $@workflow.first_fit()
network: $trainable(@fit, @chosen_device)

# A pair is a range, drawn from evenly for each sample.
warp:
  _target_: pancreaseg.training.augment.Warp
  rotation_degrees: 20
  log_zoom: 0.22
  log_stretch: 0.12
  elastic_mm: [0, 6]
  tilt_degrees: 12
slab_crop: {_target_: pancreaseg.training.augment.RandSlabCrop, prob: 0.12, max_margin: 9}
shift_guidance:
  _target_: pancreaseg.training.augment.ShiftGuidance
  _disabled_: $not @fit.damages_guidance
  chance: 0.4
  slices: [-4, -3, -2, 2, 3, 4]
texture: {_target_: pancreaseg.training.augment.RandomFilter, chance: 0.3, deviation_hu: [0, 30]}
mottle: {_target_: pancreaseg.training.augment.Mottle, chance: 0.25, grains: [2, 4, 8], deviation_hu: [0, 10]}
augmentations:
  - _target_: pancreaseg.training.augment.Mirror
    _disabled_: $@fit.network != 'axial'
    chance: 0.15
    structures: [liver, spleen, spine]
    ways: [x, x, x, y, xy] # left and right are the hardest to tell
  - _target_: pancreaseg.training.augment.DamageGuidance
    _disabled_: $not @fit.damages_guidance
    alike_hu: 40
    least_gland_hu: 50
    damage:
      - {_target_: pancreaseg.training.augment.Displace, deviation_mm: [0.5, 3.5]}
      - {_target_: pancreaseg.training.augment.Leak, chance: 0.6, threshold: [0.3, 1.6]}
      - {_target_: pancreaseg.training.augment.Soften, contrast: [9, 16], bias: [-1, 3], unevenness: 0.8}
      - {_target_: pancreaseg.training.augment.Fade, chance: 0.45, threshold: [-0.3, 0.8], depth: [0.6, 1.2]}
      - {_target_: pancreaseg.training.augment.Haze, chance: 0.8, spread: [-0.5, 1], logit: [-3, -0.5]}
      - {_target_: pancreaseg.training.augment.Drop, chance: 0.04}
  - _target_: pancreaseg.training.augment.RandLesion
    _disabled_: $'lesion' not in @fit.plan.structures
    prob: 0.12
    radius_mm: [7, 24]
    lesion_hu: [10, 75]
    slice_mm: $@fit.plan.spacing_mm[0]
  - {_target_: pancreaseg.training.augment.RandStructureEnhancement, prob: 0.2, structure: veins, scale: [0.1, 1.3]}
  - {_target_: pancreaseg.training.augment.RandStructureEnhancement, prob: 0.2, structure: arteries, scale: [0.5, 2.5]}
  - {_target_: pancreaseg.training.augment.RepaintFat, chance: 0.25, below_hu: [-65, -25], fat_hu: [-115, -75], grain_hu: [-5, 20]}
  - {_target_: pancreaseg.training.augment.Unevenness, deviation_hu: [0, 14]}
  - {_target_: pancreaseg.training.augment.GlandEnhancement, chance: 0.15, change_hu: [-25, 20]}
  - _target_: pancreaseg.training.augment.ContrastPhase
    knots_hu: [-300, -100, 0, 60, 120, 200, 300, 600]
    log_slope_deviation: 0.22
    log_enhancement: [-0.35, 0.2]
    offset_hu: [-12, 12]
  - {_target_: pancreaseg.training.augment.WeakContrast, chance: 0.22, plain_hu: [25, 55], lost_share: [0.55, 1], most_hu: 200}
  - {_target_: pancreaseg.training.augment.Blur, chance: 0.6, amount: [-1, 0.9]}
  - {_target_: pancreaseg.training.augment.Noise, chance: 0.5, deviation_hu: [0, 18]}
  - "@texture"
  - "@mottle"
  - _target_: pancreaseg.training.augment.RandSliceThickness
    _disabled_: $not @fit.is_volumetric
    prob: 0.35
    thickness_slices: [1.1, 2.8]
  - {_target_: pancreaseg.training.augment.Floor, chance: 0.03, floor_hu: [-110, -40]}

patch_workers: $0 if @fit.is_volumetric else @loaders # 3D patches are resampled on the training device

train:
  dataset:
    _target_: pancreaseg.training.volume_sampling.create_patch_dataset
    data: $@fit.data
    plan: $@fit.plan
    network: $@fit.network
    seed: $@fit.seed
    warp: "@warp"
    slab_crop: "@slab_crop"
    device: "@chosen_device"
    shift: "@shift_guidance"
  dataloader:
    _target_: torch.utils.data.DataLoader
    dataset: "@train#dataset"
    batch_size: null
    sampler: {_target_: pancreaseg.training.handlers.RemainingSteps, fit: "@fit"}
    num_workers: "@patch_workers"
    multiprocessing_context: $loader_start(@patch_workers)
    pin_memory: $@chosen_device.type == 'cuda' and @patch_workers > 0
  prepare_batch: {_target_: pancreaseg.training.augment.Augment, plan: $@fit.plan, augmentations: "@augmentations"}
  inferer:
    _target_: pancreaseg.training.fit.MixedPrecisionInferer
  optimizer:
    _target_: pancreaseg.training.optimizer.MuonAdamW
    network: "@network"
    weight_decay: $@fit.plan.training.weight_decay
    muon: $@fit.plan.training.optimizer == 'muon'
  handlers:
    - {_target_: pancreaseg.training.handlers.Pace, fit: "@fit"}
    - {_target_: pancreaseg.training.handlers.LearningRate, fit: "@fit", optimizer: "@train#optimizer"}
    - {_target_: pancreaseg.training.handlers.Checkpoint, fit: "@fit", optimizer: "@train#optimizer"}
    - {_target_: pancreaseg.training.handlers.ProgressBar, fit: "@fit"}
    - _target_: ValidationHandler
      validator: "@validate#evaluator"
      interval: "@val_interval"
    - _target_: monai.handlers.TensorBoardStatsHandler
      _disabled_: $rank() > 0
      log_dir: $str(@fit.curves)
      tag_name: loss
      iteration_log: 10
      epoch_log: false
      output_transform: "$lambda output: output['loss']"
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: "@chosen_device"
    max_epochs: $@fit.epochs
    epoch_length: $@fit.epoch_length
    train_data_loader: "@train#dataloader"
    prepare_batch: "@train#prepare_batch"
    network: "@network"
    optimizer: "@train#optimizer"
    loss_function: {_target_: pancreaseg.training.targets.PartialLabelLoss, plan: $@fit.plan}
    inferer: "@train#inferer"
    train_handlers: "@train#handlers"
    amp: $@chosen_device.type == 'cuda' and not has_fast_bfloat16(@chosen_device)
    decollate: false
    optim_set_to_none: true

# The network that answers clicks, if the plan has one. It learns from the model's masks, some made worse by `damage`.
corrector:
  dataset:
    _target_: pancreaseg.training.click_batches.ClickBatches
    fit: "@fit"
    shares: {labelled: 1}
    damage:
      - {_target_: pancreaseg.training.mistakes.Waver, unevenness: [0, 3], bias: [-2, 2]}
      - {_target_: pancreaseg.training.mistakes.Spill, chance: 0.4, radius_mm: [6, 28], alike_hu: [35, 80], gut_share: 0.65}
      - {_target_: pancreaseg.training.mistakes.Miss, chance: 0.4, radius_mm: [5, 30]}
      - {_target_: pancreaseg.training.mistakes.Miss, chance: 0.03, radius_mm: [50, 250]}
    label_noise: {labelled: 0.7}
    clicks_a_mask: 8
    mended_mm: [14, 36]
    careless_share: 0.2
    rotation_degrees: [12, 4, 4]
    log_zoom: 0.2
    log_contrast: [-0.45, 0.3]
    offset_hu: [-15, 15]
    noise_hu: [0, 8]
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: "@chosen_device"
    max_epochs: $@fit.epochs
    epoch_length: $@fit.epoch_length
    train_data_loader:
      _target_: torch.utils.data.DataLoader
      dataset: "@corrector#dataset"
      batch_size: null
      sampler: {_target_: pancreaseg.training.handlers.RemainingSteps, fit: "@fit"}
      num_workers: "@loaders"
      multiprocessing_context: $loader_start(@loaders)
    network: "@network"
    optimizer: "@train#optimizer"
    loss_function: {_target_: pancreaseg.training.click_batches.ClickLoss}
    train_handlers: ["@train#handlers#0", "@train#handlers#1", "@train#handlers#2", "@train#handlers#3"] # no validation
    decollate: false
    optim_set_to_none: true

validate:
  dataset:
    _target_: monai.data.Dataset
    data: $@fit.unseen
  dataloader:
    _target_: torch.utils.data.DataLoader
    dataset: "@validate#dataset"
    batch_size: null
  handlers:
    - _target_: monai.handlers.TensorBoardStatsHandler
      _disabled_: $rank() > 0
      log_dir: $str(@fit.curves)
      iteration_log: false
  evaluator:
    _target_: pancreaseg.training.validation.Validator
    device: "@chosen_device"
    val_data_loader: "@validate#dataloader"
    pipeline: $@fit.pipeline()
    val_handlers: "@validate#handlers"

training: $run('workflow', 'train.yaml')
run: "%training"
