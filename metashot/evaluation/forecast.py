"""Says how long fine-tuning will take, from a timed step."""

from metashot.evaluation.subjects import Subject
from metashot.evaluation.task_choice import Tasks
from metashot.heads.fine_tuning import FineTuning
from metashot.utils.console import say
from metashot.utils.text import duration_in_words


def _images(head: FineTuning, subject: Subject, tasks: Tasks) -> int:
    """Counts the images that all steps of all tasks send forward and back."""
    shape = subject.task_settings
    sizes = [task.sizes[1:] for task in tasks.listed] or [
        (shape.way * shape.shot, shape.way * shape.query)
    ] * tasks.count
    return head.steps * sum(head.images_a_step(support, queries) for support, queries in sizes)


def say_how_long(subject: Subject, tasks: Tasks, validation: Tasks | None) -> None:
    head = subject.head
    assert isinstance(head, FineTuning)
    images = _images(head, subject, tasks) * bool(validation or head.rate)
    if validation:
        images += sum(map(bool, head.tuning["rate"])) * _images(head, subject, validation)
    seconds = images * subject.tuner.seconds_an_image()
    choosing = ", with the choice of its rate" if validation else ""
    say(f"Fine-tuning on {tasks.count:,} tasks will take about {duration_in_words(seconds)} here{choosing}.")
