"""Writes the pages of results and of speed, their plots and some tables of other pages from the files in results/."""

import re
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import jinja2

from metashot.evaluation.caveats import marks, with_marks
from metashot.evaluation.papers import compare_with_paper
from metashot.evaluation.result import Result
from metashot.evaluation.seeds import difference_over_seeds, paired_difference
from metashot.experiments.formats import as_markdown
from metashot.experiments.leaderboard import Leaderboard
from metashot.experiments.tables import accuracy_of, core_hours
from metashot.presets.catalogue import PRESETS, role_of
from metashot.presets.settings import Settings
from tools.result_files import ROOT, seeds, stored
from tools.result_plots import draw_causes, draw_curves, draw_representation

DOCS = ROOT / "docs"
BOARDS = ("leaderboard-mini", "leaderboard-domains")
OMNIGLOT = {
    f"{way}-way {shot}-shot": f"aml_omniglot_{way}way_{shot}shot_long_cpu" for way in (5, 20) for shot in (1, 5)
}
AML_MINI = {f"{shot}-shot": f"aml_mini_{shot}shot_long_cpu" for shot in (1, 5)}
GATE = {
    "Meta-SGD": "metasgd_omniglot_20way_1shot_cpu",
    "Meta-SGD + attention": "metasgd_attention_omniglot_20way_1shot_cpu",
}
_LEAST_SEEDS = 3


def _on_the_representation(methods: dict[str, str]) -> dict[str, str]:
    return {
        f"{title}, {shot}-shot": f"{method}_mini_{shot}shot_resnet_cpu"
        for title, method in methods.items()
        for shot in (1, 5)
    }


RAML = _on_the_representation({"RAML": "raml", "RAML(MAML)": "raml_maml"})
BY_PRETRAINING = {
    f"{title}, {shot}-shot": f"raml_{images}_mini_{shot}shot_cpu"
    for title, images in (("ImageNet", "imagenet900"), ("Places", "places2"))
    for shot in (1, 5)
}
AWGIM = _on_the_representation({"AWGIM": "awgim", "LEO": "leo"})


def accuracy(name: str) -> str:
    ours = accuracy_of(seeds(name))
    return with_marks(f"{ours.value:.2f} ± {ours.ci95:.2f}", ours.marks)


def over_classes(name: str) -> str:
    """Formats with three decimals, since a published figure may lie within a hundredth of the interval's end."""
    result = seeds(name)[0]
    return with_marks(f"{result.accuracy:.3f} ± {result.ci95_classes:.3f}", marks([result]))


def published(name: str) -> str:
    paper = seeds(name)[0].paper
    assert paper
    return f"{paper['accuracy']:.2f} ± {paper['ci95']:.2f}"


def reached(name: str) -> str:
    """Judges the figure that the page shows, which is the mean over its seeds."""
    paper = compare_with_paper(replace(seeds(name)[0], accuracy=accuracy_of(seeds(name)).value))
    return {"reached": "yes", "close": "close", "not reached": "no", None: ""}[paper["verdict"] if paper else None]


def training_tasks(name: str) -> str:
    """Counts its training tasks, with those of any run that it started from. Pre-training has images, not tasks."""
    result = seeds(name)[0]
    earlier = sum(run.get("tasks", 0) for run in result.training.get("started_from", []))
    own = f"{result.steps_trained * result.settings['batch_size']:,}"
    return f"{earlier:,} + {own}" if earlier else own


def share_of_budget(name: str) -> float:
    """Returns the images that its steps took, over those of its paper's steps. A step's time follows its images."""
    result = seeds(name)[0]
    ours, papers = PRESETS[result.preset], PRESETS[role_of(result.preset).full_budget]

    def images_a_step(settings: Settings) -> int:
        way, shot, query = settings.training_shape
        return settings.batch_size * way * (shot + query)

    return result.steps_trained * images_a_step(ours) / (papers.steps * images_a_step(papers))


def _baseline(result: Result) -> Result:
    return replace(result, accuracy=result.baseline["accuracy"], per_task=result.baseline["per_task"])


def over_centroid(results: list[Result]) -> tuple[float, float]:
    return paired_difference(results, [_baseline(results[0])])


def centroid(name: str) -> str:
    """Gives the centroid's accuracy on the same tasks and features."""
    return f"{seeds(name)[0].baseline['accuracy']:.2f}"


def machine(hardware: str) -> str:
    return re.sub(r"[(]R[)]| Processor", "", hardware)


def run_row(name: str) -> str:
    results = seeds(name)
    first, (earlier, own) = results[0], core_hours(results[0])
    hardware = " and ".join(dict.fromkeys(used["hardware"] for used in first.training["environments"]))
    time = f"{round(60 * own) or 'under 1'} core-min" if own else f"at most {first.training['seconds'] / 60:.0f} min"
    time = f"{60 * earlier:.0f} + {time}" if earlier else time
    cells = [
        f"[`{first.preset}`](../results/{name}.json)" + (f", {len(results)} seeds" if len(results) > 1 else ""),
        training_tasks(name),
        f"{time}; {machine(hardware)}",
        f"{first.tasks:,}",
        accuracy(name),
        "{:+.2f} ± {:.2f}".format(*over_centroid(results)),
    ]
    return f"| {' | '.join(cells)} |"


def difference(first: str, second: str) -> str:
    return "{:+.2f} ± {:.2f}".format(*difference_over_seeds(seeds(first), seeds(second)))


def paired(first: str, second: str) -> str:
    return "{:+.2f} ± {:.2f}".format(*paired_difference(seeds(first), seeds(second)))


def papers_gain(better: str, worse: str) -> float:
    first, second = seeds(better)[0].paper, seeds(worse)[0].paper
    assert first
    assert second
    return float(first["accuracy"] - second["accuracy"])


def claim(better: str, worse: str | None = None) -> str:
    """Returns its verdict and its budget, as two cells.

    With no `worse`, against the nearest centroid, which has no seed.
    """
    trained = [seeds(name) for name in (better, worse) if name]
    if any(len(results) < _LEAST_SEEDS for results in trained):
        return "not tested |"
    gain, ci95 = difference_over_seeds(trained[0], trained[1] if worse else [_baseline(trained[0][0])])
    verdict = "undecided" if abs(gain) <= ci95 else "holds" if gain > 0 else "does not hold"
    budget = " and ".join(dict.fromkeys(training_tasks(name) for name in (better, worse) if name))
    return f"{verdict}: {with_marks(f'{gain:+.2f} ± {ci95:.2f}', marks(trained[0]))} | {budget}"


def _board(name: str) -> Leaderboard:
    content = stored(name)
    notes = [note for note in content["notes"] if not note.startswith("Left out")]  # the page says which, and why
    return Leaderboard(
        {(cell["row"], cell["column"]): list(map(Result.from_json, cell["results"])) for cell in content["cells"]},
        notes,
    )


def board(name: str) -> str:
    tables = as_markdown(*_board(name).laid_out()).partition("\n\n")[2].removesuffix("\n- Made by metashot.")
    return f"{tables}\n- From [`{name}.json`](../results/{name}.json).\n\n![The same figures as a plot]({name}.png)"


def _with_table(page: str, table: str) -> str:
    """Returns the page's text, with this table in place of the one that has the same header."""
    header = re.escape(table.partition("\n")[0])
    return re.sub(rf"(?m)^{header}\n(\|.*\n)*", lambda _: table, page, count=1)


def pages() -> dict[Path, str]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    of_one_run = accuracy, over_classes, published, reached, training_tasks, share_of_budget, centroid, run_row
    helpers = stored, seeds, board, machine, difference, paired, papers_gain, claim, *of_one_run
    known: dict[str, Any] = {helper.__name__: helper for helper in helpers}
    known |= {
        "omniglot": OMNIGLOT,
        "aml_on_mini": AML_MINI,
        "gate": GATE,
        "raml": RAML,
        "by_pretraining": BY_PRETRAINING,
        "awgim": AWGIM,
    }

    def rendered(name: str) -> str:
        return templates.get_template(f"{name}.md.jinja").render(known)

    made = {DOCS / f"{name}.md": rendered(name) for name in ("results", "leaderboard", "performance")}
    for page, tables in {ROOT / "README.md": ["headline"], DOCS / "fidelity.md": ["readings", "trials"]}.items():
        made[page] = reduce(_with_table, map(rendered, tables), page.read_text())
    return made


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
    for name in BOARDS:
        (DOCS / f"{name}.png").write_bytes(_board(name).as_png())
    draw_curves(OMNIGLOT, DOCS / "aml_omniglot.png")
    draw_curves(GATE, DOCS / "attention_omniglot.png")
    draw_curves(AML_MINI, DOCS / "aml_mini.png")
    draw_curves(RAML, DOCS / "raml_mini.png")
    draw_curves(BY_PRETRAINING, DOCS / "raml_places.png")
    draw_curves(AWGIM, DOCS / "awgim_mini.png")
    draw_representation(DOCS / "representation.png")
    draw_causes(DOCS / "awgim_causes.png")
