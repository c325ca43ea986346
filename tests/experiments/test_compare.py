import numpy as np
import pytest
from PIL import Image

import metashot
from metashot.cli.main import main
from metashot.utils.files import write_json
from tests.helpers import TINY, random_backbone, write_features

pytestmark = pytest.mark.usefixtures("eagerly")


def test_runs_and_result_files_are_paired_and_their_protocols_differences_printed(train_toy, tmp_path, capsys):
    one, other = train_toy("one", steps=1), train_toy("other", learning_rate=0.05, shot=2, train_on_val=True)
    first, second = (metashot.evaluate(run, tasks=40, shot=1) for run in (one, other))
    differences = np.subtract(second["per_task"], first["per_task"])
    [pair] = metashot.compare(one, other, tasks=40)["differences"]
    assert [pair["difference"], pair["ci95"]] == pytest.approx(
        [differences.mean(), 1.96 * differences.std(ddof=1) / 40**0.5]
    )
    assert pair["ci95"] > 0

    write_json(tmp_path / "first.json", first)
    assert main(["compare", str(tmp_path / "first.json"), "--tasks=50", str(other)]) == 0
    printed = capsys.readouterr().out
    for part in (
        "The same 40 test tasks",
        f"{pair['difference']:+.2f} ± ",
        "(short run)",
        "training shot",
        "train+val",
    ):
        assert part in printed


def test_runs_whose_tasks_differ_are_refused_with_the_cause(train_toy, tmp_path, refused):
    run = train_toy(steps=1)
    write_features(tmp_path / "elsewhere", seed=1)
    assert "way is 3 and 4" in refused("compare", run, train_toy("wide", steps=1, way=4))
    assert "same source images" in refused("compare", run, train_toy("other", steps=1, data_dir=tmp_path / "elsewhere"))
    for split in ("val", "test"):
        write_json(tmp_path / f"{split}.json", metashot.evaluate(run, tasks=2, split=split))
    assert "split is val and test" in refused("compare", tmp_path / "val.json", tmp_path / "test.json")
    assert "is not a result file" in refused("compare", run, run / "run.json")
    assert "at least two runs" in refused("compare", run)


@pytest.mark.thorough
def test_the_same_images_pair_as_pixels_of_any_size_or_as_features_but_not_when_split_otherwise(tmp_path, refused):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(80, 20, 20, 3), dtype=np.uint8)):
        (tmp_path / f"images/{number // 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"images/{number // 4}/{number}.png")
    random_backbone(channels=3).save(tmp_path / "backbone.npz")
    metashot.embed(tmp_path / "backbone.npz", tmp_path / "images", tmp_path / "features")

    def train(name, preset, data="images", **changes):
        return metashot.train(
            preset, workdir=tmp_path / name, data_dir=tmp_path / data, steps=1, settings=TINY | changes
        )

    small = {"dataset": "folder", "image_size": 16, "filters": 2}
    pixels, raml = train("pixels", "protonet_mini_1shot", **small), train("raml", "raml_folder", backbone=tmp_path)
    features = train("centroid", "centroid_mini_1shot", "features")
    assert len(metashot.compare(pixels, raml, features, tasks=20)["differences"]) == 3
    assert len({str(metashot.evaluate(run, tasks=20)["baseline"]["per_task"]) for run in (raml, features)}) == 1
    write_json(tmp_path / "pixels.json", metashot.evaluate(pixels, tasks=20))
    assert metashot.compare(tmp_path / "pixels.json", raml)["tasks"] == 20
    assert "split_seed 0 and 1" in refused(
        "compare", pixels, train("resplit", "protonet_mini_1shot", **small, split_seed=1)
    )


def test_files_of_unequal_length_are_cut_and_seeds_are_grouped(train_toy, tmp_path):
    runs = [train_toy(f"seed{seed}", steps=1, seed=seed) for seed in (0, 1)] + [train_toy("wide", steps=1, hidden=16)]
    long = metashot.evaluate(runs[0], tasks=30)
    write_json(tmp_path / "long.json", long)
    compared = metashot.compare(tmp_path / "long.json", *runs[1:], tasks=5, out=tmp_path / "table")
    assert compared["runs"][0]["accuracy"] == pytest.approx(np.mean(long["per_task"][:5]))
    assert compared["protocol_differences"] == {"seed": [0, 1, 0], "hidden": [128, 128, 16]}
    assert [group["seeds"] for group in compared["groups"]] == [2]
    assert "over 2 seeds" in (tmp_path / "table.md").read_text()
