"""A result in a few lines."""

from metashot.evaluation.result import Result
from metashot.utils.text import counted


def _row(name: str, accuracy: float | None, ci95: float | None) -> str:
    interval = "" if ci95 is None else f" ± {ci95:.2f}"
    return f"  {name:<24}{accuracy:6.2f}{interval}"


def describe(result: Result) -> list[str]:
    """Says what was scored, and how."""
    checkpoint, backbone = result.checkpoint, result.data.get("backbone")
    mode = "transductive" if result.transductive else "inductive"
    if shuffle := result.shuffle:
        mode += f", weights shuffled {shuffle.replace('_', ' ')}"

    if result.imbalance:
        mode += f", imbalanced with α = {result.imbalance:g}"
    lines = [f"{result.preset}: {result.tasks:,} {result.split} tasks, {result.shape_in_words}, {mode}"]
    if result.trained_on:
        lines.append(
            f"Trained for {counted(result.steps_trained, 'step')} on the {' and '.join(result.trained_on)} classes. "
            f"This is the checkpoint of step {checkpoint['step']:,} ({checkpoint['selection']})."
        )
    if result.test_settings:
        lines.append(f"Tested with {', '.join(f'{name}={value}' for name, value in result.test_settings.items())}.")
    if backbone:
        lines.append("Backbone {name} ({revision}) at {image_size} pixels.".format(**backbone))
    if result.class_texts:
        lines.append(f"The classes' names are read as in {next(iter(result.class_texts.values()))!r}")
    if result.tuning:
        chosen = ", ".join(f"{name}={value}" for name, value in result.tuning["chosen"].items())
        lines.append(f"Chosen on the validation classes: {chosen or 'nothing, as it has no setting to choose'}.")
    return [*lines, f"Scored on {result.hardware}."]


def summarize(result: Result) -> str:
    baseline, paper = result.baseline, result.paper
    lines = [*describe(result), "", _row("accuracy (%)", result.accuracy, result.ci95)]
    if result.ci95_classes is not None:
        lines[-1] += f"   over tasks; ± {result.ci95_classes:.2f} if other classes had been drawn"
    lines.append(f"{_row(baseline['name'], baseline['accuracy'], baseline['ci95'])}   on {baseline['on']}")
    lines.append(f"  {'paired difference':<24}{baseline['difference']:+6.2f} ± {baseline['difference_ci95']:.2f}")
    if result.outliers:
        found = _row("AUROC (%)", result.auroc, result.auroc_ci95)
        lines.append(f"{found}   against {result.outliers} other classes; the centroid has {baseline['auroc']:.2f}")
    if paper:
        verdict = "the same data, budget and protocol" if paper["comparable"] else "the differences are below"
        verdict = f"{paper['verdict']}; {verdict}" if paper.get("verdict") else verdict
        lines.append(f"{_row('paper', paper['accuracy'], paper['ci95'])}   {paper['source']}: {verdict}")
    if notes := result.reasons:
        lines += ["", "Differences from the paper:" if paper else "Notes:", *(f"  - {note}" for note in notes)]
    return "\n".join(lines)
