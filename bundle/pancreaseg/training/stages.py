"""The stages of training, in order. Each is called with the Run, and does again nothing that it has done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pancreaseg import ranks
from pancreaseg.data.training_scans import write_training_scans
from pancreaseg.evaluation.cases import Scored, score_model
from pancreaseg.evaluation.report import collect, headline, write_report
from pancreaseg.networks.model import initial_model, save_model
from pancreaseg.plan import Plan
from pancreaseg.segment.pipeline import Pipeline, load_pipeline, make_pipeline
from pancreaseg.structures import GLAND
from pancreaseg.training.budget import evenly_spaced
from pancreaseg.training.cache import CachedCase
from pancreaseg.training.comparison import score_patients, summarise_comparison
from pancreaseg.training.finishing import finish
from pancreaseg.training.rendered import rendered_cases
from pancreaseg.training.run import Run
from pancreaseg.training.self_training import Teacher, with_predicted_guidance
from pancreaseg.training.sharing import shared_out
from pancreaseg.training.tuning import MAX_CASES

Stage = Callable[[Run], None]


def labelled_cases(run: Run) -> list[CachedCase]:
    """Every case whose label speaks of something that the plan predicts."""
    partly = [case for case in run.learnable.unlabelled if case.label or case.lesion]
    cases = run.cached([*run.learnable.training, *(partly if len(run.plan.structures) > 1 else ())])
    return [case for case in cases if set(case.known) & set(run.plan.structures)]


def with_model_labels(run: Run, pipeline: Pipeline, tag: str) -> list[CachedCase]:
    """The labelled cases and the unlabelled ones, with what their labels leave unsaid as this model sees it."""
    unlabelled = evenly_spaced(run.learnable.unlabelled, at_most=run.budget.share_of(len(run.learnable.unlabelled)))
    teacher = Teacher(pipeline, run.plan.neighbours, run.folder / "model_labelled", tag)
    return teacher.label(run.cached([*run.learnable.training, *unlabelled]))


def with_out_of_fold_guidance(run: Run, data: Sequence[CachedCase]) -> list[CachedCase]:
    """Train network 1 on each half of the patients, and let it guide the other half."""
    known, guided = labelled_cases(run), dict[Path, CachedCase]()
    patients, plan = sorted({case.patient for case in known}), run.plan.changed({"views": ["axial"]})
    for half in (0, 1):
        unseen, model = set(patients[half::2]), initial_model(plan, run.seed).to(run.device)
        if seen := [case for case in known if case.patient not in unseen]:
            run.train(run.fit_of(f"half{half}-axial", "axial", seen, model, plan))
            guide = partial(with_predicted_guidance, make_pipeline(model, plan, "coarse"), run.folder / "guides")
            theirs = [case for case in data if case.patient in unseen]
            guided |= {case.index: case for case in shared_out(guide, theirs, "guiding", run.device)}
    return [guided.get(case.index, case) for case in data]


def with_guidance(run: Run, data: Sequence[CachedCase], tag: str) -> list[CachedCase]:
    """Where a label does not speak of the gland, network 1's map is the guide."""
    guide = partial(with_predicted_guidance, make_pipeline(run.model, run.plan, "coarse"), run.folder / "guides" / tag)
    return shared_out(lambda c: c if GLAND in c.known or c.guide else guide(c), data, "guiding", run.device)


def validation_scores(run: Run) -> list[Scored]:
    pipeline, cases = run.saved_pipeline(), run.select_unseen_cases(run.dataset.validation)
    return collect((score_model(pipeline, case) for case in cases), len(cases))


@dataclass(frozen=True)
class Prepare:
    """Start the model, and put the labelled cases on the working grid."""

    def __call__(self, run: Run) -> None:
        run.start_model()
        run.real = labelled_cases(run)


@dataclass(frozen=True)
class Render:
    """Each round has rendered scans of its own, if the dataset has anatomy."""

    round: int

    def __call__(self, run: Run) -> None:
        count = run.budget.share_of(run.plan.training.rendered_scans)
        run.rendered = rendered_cases(run.learnable, run.plan, count, run.seed + self.round, run.cache)


@dataclass(frozen=True)
class KeepStructures:
    """Let the model that is being fine-tuned label what the new cases leave unsaid, so that it does not forget it."""

    names: tuple[str, ...]

    def __call__(self, run: Run) -> None:
        teacher = Teacher(make_pipeline(run.model, run.plan), self.names, run.folder / "model_labelled", "init")
        run.real = shared_out(teacher.with_structures, run.real, "labelling", run.device)


@dataclass(frozen=True)
class ModelLabel:
    round: int

    def __call__(self, run: Run) -> None:
        run.real = with_model_labels(run, make_pipeline(run.model, run.plan, "recurrent"), f"round{self.round}")


@dataclass(frozen=True)
class Train:
    round: int
    network: str  # refiner, or a view of network 1
    out_of_fold: bool = False

    @property
    def networks(self) -> int:
        """Round 0 trains the two that make out-of-fold guidance."""
        return 3 if self.out_of_fold and self.round == 0 else 1

    def __call__(self, run: Run) -> None:
        data = with_out_of_fold_guidance(run, run.real) if self.out_of_fold else run.real
        name = f"round{self.round}-{self.network}"
        data = with_guidance(run, data, name) if self.network == "refiner" else data
        run.train(run.fit_of(name, self.network, data, run.model, run.plan))


@dataclass(frozen=True)
class TrainCorrector:
    """Simulate clicks on what the model, as it now is, gets wrong."""

    networks = 1

    def __call__(self, run: Run) -> None:
        run.train(run.fit_of("corrector", "corrector", run.real, run.model, run.plan))


@dataclass(frozen=True)
class Finish:
    """Build the shape model, tune the settings on the tuning patients, and write the model."""

    def __call__(self, run: Run) -> None:
        def work() -> dict:
            plan, facts = finish(
                run.model, run.plan, run.dataset, run.select_unseen_cases(run.tuning_cases), run.budget
            )
            write_training_scans(run.folder, run.dataset, run.init)
            save_model(run.model, plan, run.folder)
            return facts

        run.mark_done("finishing", ranks.on_first(work))


@dataclass(frozen=True)
class Validate:
    """Report on the validation list. Nothing is chosen by it."""

    def __call__(self, run: Run) -> None:

        def report_scores() -> str:
            if not (scored := validation_scores(run)):
                return "not scored, because the initial model learned from every validation patient"
            return headline(write_report(scored, run.folder / "validation"))

        if run.dataset.validation and "validation" not in run.record.stages:
            run.mark_done("validation", {"mean": ranks.on_first(report_scores)})


@dataclass(frozen=True)
class ScoreHeldOut:
    """Say whether the run helped, on the validation patients or else on the tuning patients."""

    def __call__(self, run: Run) -> None:
        def compare_models() -> dict:
            cases = run.select_unseen_cases(run.dataset.validation) or run.select_unseen_cases(run.tuning_cases)
            pipelines = [run.saved_pipeline(), *([load_pipeline(run.init, run.device)] if run.init else [])]
            return summarise_comparison(score_patients(pipelines, evenly_spaced(cases, MAX_CASES)))

        is_answered_by_validation = run.dataset.validation and not run.init
        if not is_answered_by_validation and "held_out" not in run.record.stages:
            run.mark_done("held_out", ranks.on_first(compare_models))


def planned_stages(run: Run) -> list[Stage]:
    if "finishing" in run.record.stages and (run.folder / "model.pt").exists():
        return [Validate(), ScoreHeldOut()]
    plan, stages = run.plan, list[Stage]([Prepare()])
    if run.init and (known := Plan.load(run.init).reported_structures[1:]):
        stages.append(KeepStructures(known))
    # A fine-tuned model keeps its corrector: a few scans would teach it less than it knows.
    corrector = [TrainCorrector()] if plan.corrector and not (run.init and Plan.load(run.init).corrector) else []
    for number in range(plan.training.rounds + 1):
        stages += [ModelLabel(number), Render(number)] if number else [Render(number)]
        stages += corrector if number == 1 else []  # round 0's networks have not seen these rendered scans
        stages += [Train(number, view) for view in plan.views]
        # Tuning may have set the sweeps to 0 since network 2 was trained.
        if plan.recurrent.sweeps or any(facts["network"] == "refiner" for facts in run.record.trained):
            stages.append(Train(number, "refiner", out_of_fold=plan.training.guidance == "out_of_fold"))
    return [*stages, *([] if plan.training.rounds else corrector), Finish(), Validate(), ScoreHeldOut()]


def run_stages(run: Run, stages: Sequence[Stage]) -> None:
    run.networks_planned = sum(stage.networks for stage in stages if isinstance(stage, Train | TrainCorrector))
    for stage in stages:
        stage(run)
