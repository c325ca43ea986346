"""Writes the pages of results and of speed, their plots and the README's table from the files in results/."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from metashot.evaluation.caveats import marks, with_marks
from metashot.evaluation.papers import compare_with_paper, experiment
from metashot.evaluation.result import Result
from metashot.experiments.formats import Bold, as_markdown
from metashot.experiments.leaderboard import Leaderboard
from metashot.experiments.tables import accuracy_of, core_hours
from metashot.presets.catalogue import PRESETS, role_of
from metashot.presets.settings import Settings
from tools.result_claims import claim, difference, over_centroid, paired, papers_figure, papers_gain, rank_correlation
from tools.result_files import RESULTS, ROOT, path_of, seeds, stored
from tools.result_plots import draw_causes, draw_curves, draw_representation

DOCS = ROOT / "docs"
PICTURES = RESULTS / "pictures"
BOARDS = [f"leaderboard-{name}" for name in ("mini", "domains")]  # which have a plot
OMNIGLOT = {
    f"{way}-way {shot}-shot": f"aml_omniglot_{way}way_{shot}shot_tuned_cpu" for way in (5, 20) for shot in (1, 5)
}
AML_MINI = {f"{shot}-shot": f"aml_mini_{shot}shot_long_cpu" for shot in (1, 5)}
GATE = {
    "Meta-SGD": "metasgd_omniglot_20way_1shot_cpu",
    "Meta-SGD + attention": "metasgd_attention_omniglot_20way_1shot_cpu",
}


def _on_the_representation(methods: dict[str, str]) -> dict[str, str]:
    return {
        f"{title}, {shot}-shot": str(role_of(f"{method}_mini_{shot}shot").on_a_cpu)
        for title, method in methods.items()
        for shot in (1, 5)
    }


RAML = _on_the_representation({"RAML": "raml", "RAML(MAML)": "raml_maml"})
BY_PRETRAINING = {
    f"{title}, {shot}-shot": f"raml_{images}_mini_{shot}shot_cpu"
    for title, images in (("ImageNet", "imagenet900"), ("Places", "places2"))
    for shot in (1, 5)
}
AWGIM = {
    **_on_the_representation({"AWGIM": "awgim"}),
    **{f"AWGIM with our λ1, {shot}-shot": f"awgim_mini_{shot}shot_tuned_cpu" for shot in (1, 5)},
    **_on_the_representation({"LEO": "leo"}),
}
AWGIM_TABLE_1 = {
    f"{title}, {shot}-shot": f"awgim_table1:{title.lower()}_mini_{shot}shot"
    for title in ("AWGIM", "LEO")
    for shot in (1, 5)
}
_TABLE_4 = {
    "MAML": "maml",
    "MAML + attention": "maml_attention",
    "Meta-SGD": "metasgd",
    "Meta-SGD + attention": "metasgd_attention",
}
_PADDED = {title: f"{_TABLE_4[title]}_omniglot_5way_1shot_padded_cpu" for title in GATE}
AML_PAPER = {
    **{f"AML, Omniglot, {task}": name for task, name in OMNIGLOT.items()},
    **{f"{title}, Omniglot, 5-way 1-shot": f"{name}_omniglot_5way_1shot_cpu" for title, name in _TABLE_4.items()},
    **{f"{title}, 5-way, with padded pooling": name for title, name in _PADDED.items()},
    **{f"{title}, Omniglot, 20-way 1-shot": name for title, name in GATE.items()},
    **{f"AML, miniImageNet, {task}": name for task, name in AML_MINI.items()},
    **RAML,
    **{f"RAML(Places2), {shot}-shot": BY_PRETRAINING[f"Places, {shot}-shot"] for shot in (1, 5)},
}
_OTHERS = ("anil", "boil", "metacurvature", "protomaml", "matching", "relation", "r2d2", "metabaseline", "feat", "frn")


def link(name: str) -> str:
    return path_of(name).relative_to(RESULTS).as_posix()


def _shared(table: Iterable[str]) -> list[str]:
    each = [marks(seeds(name)) for name in table]
    return [mark for mark in each[0] if all(mark in its for its in each)] if each else []


def shared_marks(table: Iterable[str]) -> str:
    shared = _shared(table)
    return f"All rows: {', '.join(shared)}." if shared else ""


def accuracy(name: str, table: Iterable[str] = ()) -> str:
    """Formats a run's accuracy, without the marks that all the runs of its `table` share."""
    ours = accuracy_of(seeds(name))
    shared = _shared(table)
    return with_marks(f"{ours.value:.2f} ± {ours.ci95:.2f}", [mark for mark in ours.marks if mark not in shared])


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


def centroid(name: str) -> str:
    """Gives the centroid's accuracy on the same tasks and features."""
    return f"{seeds(name)[0].baseline['accuracy']:.2f}"


def machine(hardware: str) -> str:
    return re.sub(r"[(]R[)]| Processor", "", hardware)


def run_row(name: str, table: Iterable[str]) -> str:
    results = seeds(name)
    first, (earlier, own) = results[0], core_hours(results[0])
    hardware = " and ".join(dict.fromkeys(used["hardware"] for used in first.training["environments"]))
    time = f"{round(60 * own) or 'under 1'} core-min" if own else f"at most {first.training['seconds'] / 60:.0f} min"
    time = f"{60 * earlier:.0f} + {time}" if earlier else time
    cells = [
        f"[`{first.preset}`]({link(name)})" + (f", {len(results)} seeds" if len(results) > 1 else ""),
        training_tasks(name),
        f"{time}; {machine(hardware)}",
        f"{first.tasks:,}",
        accuracy(name, table),
        "{:+.2f} ± {:.2f}".format(*over_centroid(results)),
    ]
    return f"| {' | '.join(cells)} |"


def ablations() -> dict[str, list[str]]:
    """Names the results behind each row of AWGIM's Table 3 on miniImageNet, at 1 shot and at 5."""
    rows: dict[str, list[str]] = {}
    for cell in experiment("awgim_table3").cells():
        if cell.column.startswith("miniImageNet"):
            rows.setdefault(cell.label, []).append(f"awgim_table3:{cell.key}")
    return rows


def hours_of_table(name: str) -> float:
    """Adds up the core-hours of its runs. A shuffled row only scores another row's runs again."""
    trained = [key for key in stored(name)["findings"] if "/" not in key]
    return sum(core_hours(result).own for key in trained for result in seeds(f"{name}:{key}"))


def span(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{ordered[0]:.2f} to {ordered[-1]:.2f}"


def _board(name: str) -> Leaderboard:
    content = stored(name)
    notes = [note for note in content["notes"] if not note.startswith("Left out")]  # the page says which, and why
    return Leaderboard(
        {(cell["row"], cell["column"]): list(map(Result.from_json, cell["results"])) for cell in content["cells"]},
        notes,
    )


def board(name: str) -> str:
    tables = as_markdown(*_board(name).laid_out()).partition("\n\n")[2]
    plot = f"\n\n![The same accuracies as a plot](pictures/{name}.png)" if name in BOARDS else ""
    return f"{tables}\n- From [`{name}.json`]({link(name)}).{plot}"


def short_board(name: str, methods: Sequence[str] = (), columns: tuple[str, ...] = ("",)) -> str:
    """Lays out a board's means alone, for all its rows or those of some `methods`. The page words the marks.

    `columns` are the endings of those to keep.
    """
    results = {cell: its for cell, its in _board(name).results.items() if cell[1].endswith(columns)}
    title, grids, _ = Leaderboard(results).laid_out()

    def shortened(row: list[str]) -> list[str]:
        method, _, backbone = row[0].partition(" (")[0].partition(" on ")
        label = f"{method} on {backbone.rpartition('/')[2]}" if methods else re.sub(r"^runs/|_mini.*", "", method)
        means = [cell.partition(" ±")[0] for cell in row[1:]]
        return [
            label,
            *(
                Bold(mean) if isinstance(cell, Bold) and not methods else mean
                for mean, cell in zip(means, row[1:], strict=True)
            ),
        ]

    kept = [
        grid._replace(rows=[shortened(row) for row in grid.rows if not methods or row[0].split()[0] in methods])
        for grid in grids
    ]
    return as_markdown(title, kept, []).partition("\n\n")[2] + "\n"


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
    templates.filters["span"] = span
    helpers = (
        stored,
        seeds,
        link,
        shared_marks,
        board,
        short_board,
        machine,
        difference,
        paired,
        papers_figure,
        papers_gain,
        hours_of_table,
        rank_correlation,
        claim,
        *of_one_run,
    )
    known: dict[str, Any] = {helper.__name__: helper for helper in helpers}
    known |= {
        "omniglot": OMNIGLOT,
        "aml_on_mini": AML_MINI,
        "gate": GATE,
        "raml": RAML,
        "by_pretraining": BY_PRETRAINING,
        "awgim": AWGIM,
        "awgim_table1": AWGIM_TABLE_1,
        "ablations": ablations(),
        "aml_paper": AML_PAPER,
        "others": [f"{name}_omniglot_5way_1shot_cpu" for name in _OTHERS],
        "padded": list(_PADDED.values()),
    }

    def rendered(name: str) -> str:
        return re.sub(r"\n{3,}", "\n\n", templates.get_template(f"{name}.md.jinja").render(known))

    made = {DOCS / f"{name}.md": rendered(name) for name in ("results", "leaderboard", "performance")}
    made[RESULTS / "README.md"] = rendered("folder")
    made[ROOT / "README.md"] = _with_table((ROOT / "README.md").read_text(), rendered("headline"))
    return made


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
    for name in BOARDS:
        (PICTURES / f"{name}.png").write_bytes(_board(name).as_png())
    draw_curves(OMNIGLOT, PICTURES / "aml_omniglot.png")
    draw_curves(GATE, PICTURES / "attention_omniglot.png")
    draw_curves(AML_MINI, PICTURES / "aml_mini.png")
    draw_curves(RAML, PICTURES / "raml_mini.png")
    draw_curves(BY_PRETRAINING, PICTURES / "raml_places.png")
    draw_curves(AWGIM, PICTURES / "awgim_mini.png")
    draw_representation(PICTURES / "representation.png")
    draw_causes(PICTURES / "awgim_causes.png")
