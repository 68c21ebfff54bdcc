"""The bundle's inferer: the steps that locate the gland, and an Ignite engine whose iterations are sweeps."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.data import MetaTensor
from monai.inferers import Inferer

from pancreaseg.devices import inference_dtype
from pancreaseg.networks.model import PancreasNet
from pancreaseg.networks.unet import frozen
from pancreaseg.plan import Plan
from pancreaseg.segment.handler import Step
from pancreaseg.segment.state import FrozenModel, Segmentation
from pancreaseg.segment.transforms import affine_of
from pancreaseg.shape.model import ShapeModel


class RecurrentInferer(Inferer):
    """(1, 1, z, y, x) in HU, to the gland's map on the crop, with its affine and the `outcome` in its metadata.

    The engine is the inferer's own because MONAI Label calls the inferer and runs no handler of the bundle's.
    """

    def __init__(self, plan: Plan, steps: Sequence[Step], handlers: Sequence[Any], float32: bool = False) -> None:
        self.plan, self.steps, self.handlers, self.float32 = plan, steps, handlers, float32
        self._frozen: tuple[Any, FrozenModel] | None = None

    def frozen_model(self, network: PancreasNet) -> FrozenModel:
        """The fast copy of the network, made again whenever its tensors have changed."""
        device = network.format_version.device
        tensors = list(itertools.chain(network.parameters(), network.buffers()))
        stamp = (network, device, [(id(t), t._version) for t in tensors])
        if self._frozen is None or self._frozen[0] != stamp:
            dtype = torch.float32 if self.float32 else inference_dtype(device)
            coarse = {view: frozen(unet, device, dtype) for view, unet in network.views().items()}
            shape = ShapeModel.from_buffers(network.shape)
            self._frozen = stamp, FrozenModel(coarse, frozen(network.refiner, device, dtype), shape)
        return self._frozen[1]

    def locate(self, inputs: MetaTensor, network: PancreasNet, given: np.ndarray | None = None) -> Segmentation:
        """Run the steps. With `given`, a mask on the image's grid, the gland is that and not network 1's."""
        if inputs.shape[:-3].numel() != 1:
            raise ValueError(f"the inferer takes one scan at a time, not a batch of shape {tuple(inputs.shape)}")
        hu = inputs.as_tensor().reshape(inputs.shape[-3:]).to(network.format_version.device)
        state = Segmentation(self.plan, self.frozen_model(network), hu, affine_of(inputs), given)
        with state.trace.timing("coarse"):
            for step in self.steps:
                step(state)
        return state

    def refine(self, state: Segmentation) -> None:
        """Run the handlers over a located gland."""
        engine = Engine(lambda engine, batch: None)
        engine.logger.setLevel(logging.CRITICAL)
        for handler in self.handlers:
            handler.attach(engine)
        turns = [state] * max(state.plan.recurrent.sweeps, 1)
        engine.run(turns)
        # An engine lives on until the garbage collector comes round, and must not keep the scan with it.
        turns.clear()
        engine.state.batch = None

    def __call__(self, inputs: MetaTensor, network: PancreasNet, given: np.ndarray | None = None) -> MetaTensor:  # type: ignore[override]
        with torch.no_grad():
            state = self.locate(inputs, network, given)
            self.refine(state)
        outcome = state.outcome()
        probability, affine = map(torch.from_numpy, outcome.gland)
        return MetaTensor(probability[None, None], affine, meta={"outcome": outcome})
