"""The one module that `model.pt` holds: the networks, and the shape model as buffers."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from pancreaseg.errors import InputError
from pancreaseg.files import atomic, file_digest
from pancreaseg.networks.corrector import Corrector
from pancreaseg.networks.encoders import load_imagenet_weights
from pancreaseg.networks.guidance import guided_input, neighbour_maps
from pancreaseg.networks.unet import UNet
from pancreaseg.networks.volume_refiner import VolumeRefiner
from pancreaseg.plan import Plan

FORMAT_VERSION = 1


def normalise(hu: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """The window, as 0 to 4. Zero padding then looks like air."""
    return hu.clamp(low, high).sub_(low).mul_(4 / (high - low))


class ShapeBuffers(nn.Module):
    """The training shapes, whose number is known only once they are loaded. Empty means no shape model."""

    shapes: torch.Tensor
    faces: torch.Tensor
    solids: torch.Tensor
    gate: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("shapes", torch.zeros(0, 0, 3))
        self.register_buffer("faces", torch.zeros(0, 3, dtype=torch.int32))
        self.register_buffer("solids", torch.zeros(0, 0, 0, 0, dtype=torch.bool))
        self.register_buffer("gate", torch.zeros(0, 3))

    def _load_from_state_dict(self, state: dict[str, torch.Tensor], prefix: str, *args: Any) -> None:
        for name, buffer in list(self.named_buffers()):
            if prefix + name in state:
                setattr(self, name, buffer.new_zeros(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *args)


class PancreasNet(nn.Module):
    """`coarse` is network 1, one UNet a view; `refiner` is network 2; `corrector`, if planned, answers clicks."""

    format_version: torch.Tensor

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.coarse = nn.ModuleDict({view: UNet(1, len(plan.structures), plan.coarse) for view in plan.views})
        refiner_class = VolumeRefiner if plan.refiner.is_volumetric else UNet
        self.refiner: UNet | VolumeRefiner = refiner_class(
            1 + 2 * plan.recurrent.depth, len(plan.refined_structures), plan.refiner
        )
        self.corrector = Corrector(plan.corrector.widths) if plan.corrector else None
        self.shape = ShapeBuffers()
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.low, self.high = plan.window_hu
        self.factor, self.depth = plan.coarse_factor, int(plan.recurrent.depth)
        self.binary_guidance = plan.recurrent.binary_guidance

    def views(self) -> dict[str, UNet]:
        return dict(self.coarse.items())  # type: ignore[arg-type]

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        """(n, 1, z, y, x) in HU on the working grid, to the gland's probability: network 1 and one parallel update.

        This is the single call that TorchScript and the zoo's checks need. Segment through the bundle's inferer.
        """
        results = []
        for image in normalise(hu, self.low, self.high)[:, 0]:
            logits = self.coarse["axial"](functional.avg_pool2d(image[:, None], self.factor, ceil_mode=True))
            first = functional.interpolate(logits[:, :1], size=image.shape[1:], mode="bilinear")[:, 0].sigmoid()
            maps = neighbour_maps(first, torch.arange(len(image), device=hu.device), self.depth)
            second = self.refiner(guided_input(image[:, None], maps, self.binary_guidance))[:, 0].sigmoid()
            results.append((first + second) / 2)
        return torch.stack(results)[:, None]


def initial_model(plan: Plan, seed: int) -> PancreasNet:
    torch.manual_seed(seed)
    model = PancreasNet(plan)
    for settings, networks in ((plan.coarse, model.views().values()), (plan.refiner, [model.refiner])):
        for network in networks:
            if settings.pretrained and isinstance(network, UNet):
                load_imagenet_weights(network.encoder)
    return model


def with_structures(model: PancreasNet, plan: Plan, wanted: Plan) -> PancreasNet:
    """The model of `plan`, predicting the structures of `wanted`. One that it did not predict starts untrained."""
    adapted, state = PancreasNet(wanted), model.state_dict()
    for key, fresh in adapted.state_dict().items():
        if key.endswith((".head.weight", ".head.bias")):
            before, after = (
                p.refined_structures if key.startswith("refiner") else p.structures for p in (plan, wanted)
            )
            trained = dict(zip(before, state[key].chunk(len(before))))
            rows = zip(after, fresh.chunk(len(after)))
            state[key] = torch.cat([trained.get(name, untrained) for name, untrained in rows])
    if wanted.corrector is None or plan.corrector is None:
        state = {key: state.get(key, fresh) for key, fresh in adapted.state_dict().items()}
    adapted.load_state_dict(state)
    return adapted.eval()


def read_tensors(path: Path) -> Any:
    """Load a torch file onto the CPU. Nothing but tensors and plain containers is unpickled."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; has training finished?")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged pickle can raise anything
        raise InputError(f"{path}: damaged, or holds more than tensors; use a file that pancreaseg wrote") from None


def write_tensors(path: Path, content: Any) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


def load_weights(network: PancreasNet, model_dir: str | Path) -> PancreasNet:
    path = Path(model_dir) / "model.pt"
    state = read_tensors(path)
    if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise InputError(f"{path}: not a flat dictionary of tensors; use a file that pancreaseg wrote")
    if int(state.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{path}: model format {int(state['format_version'])} is unknown; upgrade pancreaseg")
    try:
        network.load_state_dict(state)
    except RuntimeError:
        raise InputError(f"{path}: these weights do not fit plan.json; use the plan they were trained with") from None
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise InputError(f"{path}: the weights are not finite; train again with a lower learning rate")
    return network.eval()


def load_model(model_dir: str | Path, plan: Plan | None = None) -> PancreasNet:
    """The model of a folder, on the CPU."""
    return load_weights(PancreasNet(plan or Plan.load(model_dir)), model_dir)


def model_id(model_dir: str | Path) -> str:
    """Changes with the weights or the plan."""
    return file_digest(Path(model_dir) / "model.pt", Path(model_dir) / "plan.json")


def save_model(network: PancreasNet, plan: Plan, model_dir: Path) -> None:
    """Write a model folder. Convolution kernels are stored in float16, finer than inference rounds them to."""
    state = {
        k: (v.half() if v.ndim >= 4 and v.is_floating_point() else v).cpu().contiguous()
        for k, v in network.state_dict().items()
    }
    plan.save(model_dir)
    write_tensors(model_dir / "model.pt", state)
