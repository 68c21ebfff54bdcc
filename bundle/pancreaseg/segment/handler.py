"""The Ignite handler: a sweep on each iteration, the shape stage on completion."""

from collections.abc import Callable, Sequence

from ignite.engine import Engine, Events
from scipy import ndimage

from pancreaseg.errors import InputError
from pancreaseg.geometry.overlap import dice
from pancreaseg.networks.model import normalise
from pancreaseg.networks.volume_refiner import VolumeRefiner
from pancreaseg.segment.context import encode_crop
from pancreaseg.segment.state import Segmentation
from pancreaseg.segment.sweep import sweep

STAGES = ("coarse", "recurrent", "shape")
LEAST_MARGIN = 0.3  # the share of the crop's margin that a sweep must have on every side
Step = Callable[[Segmentation], None]


class RecurrentShapeHandler:
    """Works on the Segmentation that is the engine's batch. `until` is the last stage to run."""

    def __init__(self, after_sweeps: Sequence[Step], shape_stage: Step, until: str = "shape") -> None:
        if until not in STAGES:
            raise InputError(f"until must be one of {', '.join(STAGES)}, not {until}")
        self.after_sweeps, self.shape_stage, self.until = after_sweeps, shape_stage, until

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.recurrent_update)
        engine.add_event_handler(Events.COMPLETED, self.complete)

    def recurrent_update(self, engine: Engine) -> None:
        state, plan = _state(engine), _state(engine).plan
        if self.until == "coarse" or state.findings.sweeps >= plan.recurrent.sweeps or state.gland_box() is None:
            engine.terminate_epoch()
            return
        with state.trace.timing("recurrent"):
            state.grow_to_margin(LEAST_MARGIN, state.gland_box())
            refiner = state.model.refiner
            if isinstance(refiner, VolumeRefiner):
                encode_crop(state, refiner)
            network = refiner.update if isinstance(refiner, VolumeRefiner) else refiner
            before, image = state.gland.mask, normalise(state.hu[state.box], *plan.window_hu)
            sweep(list(state.maps.values()), image, network, plan.recurrent, state.spacing_mm[1], state.features)
            if plan.recurrent.smoothing_mm:  # a 2D network's outline flickers from slice to slice
                deviation = plan.recurrent.smoothing_mm / state.spacing_mm[0]
                state.set_gland(ndimage.gaussian_filter1d(state.gland.probability, deviation, axis=0, mode="nearest"))
            state.findings.sweeps += 1
            state.record(f"sweep_{state.findings.sweeps}")
            if dice(before, state.gland.mask) >= plan.recurrent.stop_dice:
                engine.terminate_epoch()

    def complete(self, engine: Engine) -> None:
        state = _state(engine)
        with state.trace.timing("checks"):
            for step in self.after_sweeps:
                step(state)
        if self.until == "shape":
            with state.trace.timing("shape"):
                self.shape_stage(state)


def _state(engine: Engine) -> Segmentation:
    assert isinstance(engine.state.batch, Segmentation)
    return engine.state.batch
