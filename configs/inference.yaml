# python -m monai.bundle run inference --config_file configs/inference.yaml --dataset_dir SCANS --output_dir OUT
#
# The one inference path. The command, the Python API, validation and MONAI Label all run the `preprocessing`,
# `inferer` and `postprocessing` below. All the numbers come from the model's plan.json.
imports:
  - $from pancreaseg.devices import choose_device
  - $from pancreaseg.results.progress import as_data
  - $from pancreaseg.io.cohort import find_cohort_jobs
  - $from pancreaseg.networks.digest import compute_model_digest
  - $from pancreaseg.networks.digest import compute_shape_digest
  - $from pancreaseg.networks.model import model_id
  - $from pancreaseg.paths import BUNDLE_ROOT
  - $from pancreaseg.bundle_config import run

bundle_root: $str(BUNDLE_ROOT)
model_dir: $@bundle_root + '/models'
dataset_dir: null # a scan, a folder of scans, or a list of either
manifest: null # a CSV or Excel table of scans, patients, visits, phases and your own columns
output_dir: out
series: null # picks one of several DICOM series, by number or UID
until: shape # the last stage to run: coarse, recurrent or shape
device: $choose_device() # CUDA, MPS or CPU, whichever is there
float32: false # true turns reduced precision off
distributed: false
probability: false
structures: false # head, body, tail and any lesion as a map
preview: false
mesh: false
dicom_seg: false
rtstruct: false
identify: false # true puts DICOM's patient ID, date and series description in the report and the summary

chosen_device: $choose_device(@device)
plan:
  _target_: pancreaseg.plan.Plan.load
  model_dir: "@model_dir"
network_def:
  _target_: pancreaseg.networks.model.load_model
  model_dir: "@model_dir"
  plan: "@plan"
network: $@network_def.to(@chosen_device)
model_id: $compute_model_digest(@model_dir)

preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: pancreaseg.segment.transforms.ReadScand
    - _target_: pancreaseg.segment.transforms.ToWorkingGridd
      plan: "@plan"

# The steps find the gland. The inferer's own Ignite engine then runs the handler: a sweep of network 2 on each
# iteration, and on completion the checks and the shape stage. Each works on one `Segmentation`.
inferer:
  _target_: pancreaseg.segment.inferer.RecurrentInferer
  plan: "@plan"
  float32: "@float32"
  steps:
    - _target_: pancreaseg.segment.locate.FindTrunk
    - _target_: pancreaseg.segment.locate.RunNetwork1
    - _target_: pancreaseg.segment.locate.CropToGland
    - _target_: pancreaseg.segment.locate.DropStrays
  handlers:
    - _target_: pancreaseg.segment.handler.RecurrentShapeHandler
      until: "@until"
      after_sweeps:
        - _target_: pancreaseg.segment.locate.DropStrays
        - _target_: pancreaseg.segment.orientation.CheckOrientation
      shape_stage:
        _target_: pancreaseg.segment.shape_step.ShapeStage

postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: pancreaseg.segment.transforms.ToInputGridd
    - _target_: pancreaseg.segment.phase.EstimatePhased
    - _target_: pancreaseg.results.report.Reportd
      plan: "@plan"
      model_id: "@model_id"

# One scan at a time, for the Python API, validation and evaluation.
pipeline:
  _target_: pancreaseg.segment.pipeline.Pipeline
  preprocessing: "@preprocessing"
  inferer: "@inferer"
  network: "@network"
  postprocessing: "@postprocessing"

jobs: $find_cohort_jobs(@dataset_dir, @output_dir, @series, @manifest)
dataset:
  _target_: monai.data.Dataset
  data: $as_data(@jobs)
  transform: "@preprocessing"
handlers: []
evaluator:
  _target_: pancreaseg.results.batch.BatchEvaluator
  device: "@chosen_device"
  dataset: "@dataset"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"
  output_dir: "@output_dir"
  settings: ["@model_id", $compute_shape_digest(@model_dir), "@until", "@float32"]
  legacy_settings: [$model_id(@model_dir), "@until", "@float32"] # with the digest of releases 0.2.0 and 0.3.0
  identify: "@identify"
  extras:
    probability: "@probability"
    structures: "@structures"
    preview: "@preview"
    mesh: "@mesh"
    dicom_seg: "@dicom_seg"
    rtstruct: "@rtstruct"

inference: $run('evaluator', 'inference.yaml')
run: "%inference"
