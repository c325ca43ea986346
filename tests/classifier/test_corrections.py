"""Corrections in the report, in real browsers, with the page opened as a file."""

import shlex
import shutil
from pathlib import Path

import pytest

from metashot.cli.main import main
from tests.browser import browser_named, open_file, watched_page
from tests.classifier.photos import photo, rows, write_photos
from tests.data.images.samples import png, write

pytestmark = [pytest.mark.xdist_group("corrections"), pytest.mark.usefixtures("eagerly")]
CLASSES = ["Granny-Smith", "Orange", "Orange-Juice"]


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.thorough)])
def browser(request):
    with browser_named(request.param) as opened:
        yield opened


@pytest.fixture(scope="module")
def first_round(backbone, tmp_path_factory):
    """Three queries and three test photos of each class. One support photo and one test photo are mislabelled."""
    folder = tmp_path_factory.mktemp("my photos")
    for name, shots, first in (("support", 5, 0), ("new photos", 3, 10), ("test", 3, 20)):
        write_photos(folder / name, dict.fromkeys(CLASSES, shots), first)
    write(folder / "support/Orange/odd.png", png(photo(0, 30)))
    write(folder / "test/Granny-Smith/odd.png", png(photo(1, 31)))
    flags = ["--support=support", "--query=new photos", "--test=test", "--csv=labels.csv", "--report=report.html"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["predict", f"--backbone={backbone}", *flags]) == 0
    return folder


@pytest.fixture
def page(browser, first_round, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first_round, tmp_path / "job"))
    with watched_page(browser) as opened:
        open_file(opened, "report.html")
        yield opened


def open_first(page, kind="query", text=""):
    page.select_option("#kind", kind)
    page.fill("#find", text)
    page.locator(".card:visible").first.click()


def relabel(page, text, *keys):
    open_first(page, text=text)
    for key in keys:
        page.keyboard.press(key) if len(key) == 1 else page.keyboard.type(key)


def corrected(page):
    pairs = page.locator(".card.corrected").evaluate_all(
        "all => all.map(card => [card.title, card.children[1].textContent])"
    )
    return {path.removeprefix("new photos/"): label for path, label in pairs}


def download_and_rerun(page):
    with page.expect_download() as download:
        page.click("#download")
    assert not Path(download.value.suggested_filename).exists()
    download.value.save_as(download.value.suggested_filename)
    assert page.locator("#command").is_visible()
    assert main(shlex.split(page.text_content("#command"))[1:]) == 0
    open_file(page, "report.html")
    return {path.removeprefix("new photos/"): label for path, label, _ in rows("labels.csv")[1:]}


def test_two_rounds_both_count_and_a_ruling_is_neither_overruled_nor_doubted_again(page, capsys):
    relabel(page, "Orange/10", "/", "owl\n")
    relabel(page, "Smith/11", "0")
    open_first(page, "support")
    assert page.text_content("#path").endswith("support/Orange/odd.png")
    page.keyboard.press("1")
    first = download_and_rerun(page)
    assert (first["Orange/10.png"], first["Granny-Smith/11.png"]) == ("owl", "unknown")
    assert corrected(page) == {}

    relabel(page, "Juice/12", "/", "Orange\n")
    second = download_and_rerun(page)
    assert second == first | {"Orange-Juice/12.png": "Orange"}
    assert page.locator(".card.support").count() == 0
    assert "odd.png looks like" not in capsys.readouterr().out
    ruled = page.locator(".card.ruled[title*='Smith/11'] bdi").all_text_contents()
    assert ruled == ["unknown", "your ruling", "11.png"]


def test_corrections_outlive_a_reload_going_back_and_closing_and_stay_with_their_report(browser, page):
    relabel(page, "Orange/10", "0")
    page.reload()
    assert corrected(page) == {"Orange/10.png": "unknown"}
    open_file(page, shutil.copy("report.html", "other.html"))
    assert corrected(page) == {}
    if browser.browser_type.name == "chromium":  # Playwright loses track of a page that Firefox restores
        page.go_back()
        assert corrected(page) == {"Orange/10.png": "unknown"}

    later = page.context.new_page()
    open_file(later, "report.html")
    relabel(later, "Orange/11", "0")
    later.close()
    page.close()
    again = page.context.new_page()
    open_file(again, "report.html")
    assert corrected(again) == {"Orange/10.png": "unknown", "Orange/11.png": "unknown"}


def test_a_browser_with_no_storage_still_downloads_and_says_so(page):
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})")
    page.reload()
    relabel(page, "Orange/10", "0")
    assert page.locator("#unkept").is_visible()
    with page.expect_download() as download:
        page.click("#download")
    assert [row[:2] for row in rows(download.value.path())] == [
        ["path", "label"],
        ["new photos/Orange/10.png", "unknown"],
    ]


def test_undo_takes_back_the_last_label_and_returns_to_its_photo(page):
    open_first(page)
    first = page.text_content("#path")
    for key in "22":
        page.keyboard.press(key)
    page.keyboard.press("U")
    assert len(corrected(page)) == 1
    page.keyboard.press("u")
    assert (corrected(page), page.text_content("#path")) == ({}, first)
    page.keyboard.press("Escape")
    relabel(page, "Orange/10", "2", "u")  # the last photo closes the dialog
    assert corrected(page) == {}


def test_a_name_that_is_nearly_a_class_is_that_class_or_a_question(page):
    relabel(page, "Orange/10", "/", "granny smith\n")
    relabel(page, "Orange/11", "/", "Granny\n")
    assert page.locator("#question button").all_text_contents() == ["Granny-Smith", "No, a new class: Granny"]
    assert corrected(page) == {"Orange/10.png": "Granny-Smith"}
    page.click("#question button:last-child")
    relabel(page, "Orange/12", "/", "Oragne\n")
    page.keyboard.press("Enter")
    assert corrected(page) == {"Orange/10.png": "Granny-Smith", "Orange/11.png": "Granny", "Orange/12.png": "Orange"}


def test_a_double_click_gives_one_label_and_the_buttons_stay_in_place(browser, page):
    open_first(page)
    boxes = []
    for _ in range(6):
        boxes.append([page.locator(button).bounding_box() for button in ("#first", "#second", "#none")])
        page.keyboard.press("ArrowRight")
    assert all(box == boxes[0] for box in boxes)
    if browser.browser_type.name == "chromium":
        page.dblclick("#second")
    else:  # Firefox does not count clicks that a program sends
        page.evaluate("[1, 2].forEach(detail => second.dispatchEvent(new MouseEvent('click', {detail})))")
    assert len(corrected(page)) == 1


@pytest.mark.parametrize("how", ["one by one", "all shown"])
def test_a_class_shows_its_own_queries_and_no_test_photo_is_ever_labelled(page, how):
    open_first(page, "wrong")
    page.keyboard.press("1")
    page.keyboard.press("Escape")
    assert (corrected(page), page.locator("#confirm").is_disabled()) == ({}, True)
    if how == "one by one":
        relabel(page, "orange", "1", "1", "1")
        assert not page.locator("dialog").is_visible()
    else:
        page.select_option("#kind", "query")
        page.fill("#find", "Orange")
        page.click("#confirm")
        page.click("#sure button:last-child")
    assert corrected(page) == {f"Orange/{number}.png": "Orange" for number in (10, 11, 12)}


def test_a_tile_counts_its_list_and_a_tapped_class_scrolls_into_view(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for tile in page.locator("[data-kind]").all():
        tile.click()
        assert page.locator(".card:visible").count() == int(tile.locator("b").text_content())
    page.locator("[data-find]", has_text="Granny-Smith").first.click()
    assert page.locator(".card:visible").evaluate_all("all => all.map(card => card.title)") == [
        "test/Granny-Smith/odd.png"
    ]
    assert 0 < page.locator(".card:visible").first.bounding_box()["y"] < 300
    page.click("#all-classes summary")
    assert sorted(page.locator("#all-classes button").all_text_contents()) == CLASSES


def test_confirming_all_asks_with_its_count_and_can_be_undone_after_a_reload(page):
    page.select_option("#kind", "query")
    assert page.text_content("#confirm") == "Confirm 9 shown"
    page.click("#confirm")
    assert "all 9 photos" in page.text_content("#sure")
    assert corrected(page) == {}
    page.click("#sure button:last-child")
    page.reload()
    assert len(corrected(page)) == 9
    page.click("#undo")
    assert corrected(page) == {}


def test_four_taps_a_second_all_count_and_each_is_answered(page):
    open_first(page)
    taps = """async () => {
        for (let detail = 1; detail <= 8; detail++) {
            first.dispatchEvent(new MouseEvent("click", {detail}));
            await new Promise((resolve) => setTimeout(resolve, 250));
        }
    }"""
    page.evaluate(taps)
    assert len(corrected(page)) == 8
    assert page.text_content("#said").startswith("Photo 8 is now ")


def test_an_earlier_ruling_is_withdrawn_by_itself_and_those_on_the_support_are_listed(page):
    relabel(page, "Orange/10", "0")
    open_first(page, "support")
    page.keyboard.press("0")
    assert download_and_rerun(page)["Orange/10.png"] == "unknown"
    relabel(page, "Juice/12", "0")
    open_first(page, "ruled", "Orange/10")
    page.keyboard.press("u")
    assert corrected(page) == {"Orange/10.png": "ruling withdrawn", "Orange-Juice/12.png": "unknown"}
    page.keyboard.press("Escape")
    open_first(page, "ruled", "odd")
    assert page.text_content("#path").endswith("support/Orange/odd.png")
    page.keyboard.press("u")
    page.keyboard.press("Escape")
    labels = download_and_rerun(page)
    assert (labels["Orange/10.png"], labels["Orange-Juice/12.png"]) == ("Orange", "unknown")
    assert corrected(page) == {}
    assert page.locator(".card.support").count() == 1


def test_a_phone_shows_whole_names_on_the_buttons_and_leaves_room_for_the_photos(page):
    page.set_viewport_size({"width": 390, "height": 720})
    relabel(page, "Orange/10", "0")
    download(page)
    assert page.locator("#bar").bounding_box()["height"] < 110
    open_first(page)
    page.evaluate("first.querySelector('bdi').textContent = 'God-Morgon-Orange-Red-Grapefruit-Juice'")
    assert page.evaluate("first.scrollWidth <= first.clientWidth && first.scrollHeight <= first.clientHeight")
    assert page.evaluate("(box => box.scrollHeight <= box.clientHeight)(document.querySelector('dialog'))")


def test_a_search_ignores_hyphens_and_words_that_may_mean_something_else_get_a_question(page):
    page.select_option("#kind", "query")
    page.fill("#find", "ge jui")
    assert page.locator(".card:visible .label").all_text_contents() == ["Orange-Juice"] * 3
    for typed, first_answer in (
        ("juise", "Orange-Juice"),
        ("none", "None of the classes"),
        ("Unsure", "Skip this photo"),
    ):
        relabel(page, "Orange/10", "/", f"{typed}\n")
        assert page.text_content("#question button") == first_answer
        page.keyboard.press("Escape")
    assert corrected(page) == {}


def rerun(*more):
    command = ["predict", "--support=support", "--query=new photos", "--csv=labels.csv", "--report=report.html"]
    assert main([*command, *more]) == 0
    return {path.removeprefix("new photos/"): label for path, label, _ in rows("labels.csv")[1:]}


def download(page):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(started.value.suggested_filename)
    return started.value.suggested_filename


def test_corrections_that_were_not_downloaded_outlive_a_rerun_and_follow_their_photo(page, backbone):
    relabel(page, "Orange/10", "0")
    relabel(page, "Orange/11", "/", "owl\n")
    Path("new photos/Orange/10.png").rename("new photos/moved.png")
    write(Path("new photos/Orange/10.png"), png(photo(1, 40)))
    write(Path("support/Orange/more.png"), png(photo(1, 41)))
    rerun(f"--backbone={backbone}")
    open_file(page, "report.html")
    assert corrected(page) == {"moved.png": "unknown", "Orange/11.png": "owl"}


def test_a_new_photo_does_not_inherit_the_ruling_on_its_name(page, backbone, capsys):
    relabel(page, "Orange/10", "/", "owl\n")
    relabel(page, "Orange/11", "0")
    name = download(page)
    Path("new photos/Orange/10.png").rename("old.png")
    Path("new photos/Orange/11.png").rename("new photos/moved.png")
    write(Path("new photos/Orange/10.png"), png(photo(1, 40)))
    labels = rerun(f"--backbone={backbone}", f"--support={name}")
    assert (labels["moved.png"], "owl" in labels.values()) == ("unknown", False)
    assert f"{name} is stale in 1 rows" in capsys.readouterr().err

    open_file(page, "report.html")
    relabel(page, "Juice/12", "0")
    Path("old.png").rename("new photos/back.png")
    assert download_and_rerun(page)["back.png"] == "owl"


def test_the_command_names_the_saved_file_also_after_a_reload_and_an_older_one_is_noticed(page, backbone, capsys):
    relabel(page, "Orange/10", "0")
    first = download(page)
    page.reload()
    assert page.locator("#command").is_visible()
    assert page.text_content("#command").endswith(f"--support={first}")
    relabel(page, "Orange/11", "0")
    assert (page.locator("#command").is_visible(), page.locator("#unsaved").is_visible()) == (False, True)
    second = download(page)
    assert second != first
    rerun(f"--backbone={backbone}", f"--support={first}")
    assert f"{first} may be stale: {second} is newer" in capsys.readouterr().err
    open_file(page, "report.html")
    assert corrected(page) == {"Orange/11.png": "unknown"}
