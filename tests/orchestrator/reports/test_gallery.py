import os

import numpy as np
import pytest

from data_prep.exports.identities import identities
from data_prep.exports.instances import Instance, outline
from data_prep.exports.labels import LabelledPhoto, Labels, LabelStore, TagIssue
from data_prep.storage import locate
from orchestrator.commands.destination import Destination
from orchestrator.reports.review_order import review_order
from tests.helpers import encoded, picture


@pytest.mark.slow
def test_the_report_of_10000_photos_in_a_browser(browser, tmp_path):
    from playwright.sync_api import expect

    classes, data, inside = ["cat", "<img src=x onerror=alert(1)>"], encoded(picture()), np.tri(30, 40, dtype=bool)
    found, store = outline(inside, (40, 30), 0, 1), LabelStore(locate(tmp_path / "spool"))
    names = {9999: "</script><script>alert(1)</script>.jpg"}
    store.add(
        [
            LabelledPhoto(
                row,
                names.get(row, f"{row}.jpg"),
                (40, 30),
                [found._replace(label=row % 2, score=1 - row / 1e4)],
                [row % 2],
            )
            for row in range(10_000)
        ]
    )
    Destination("out", [], "label", min_score=0).fill(
        Labels("<b>pets", classes, store, lambda row: data, [1, 2], identities(list(map(str, range(10_000))))),
        {4: TagIssue(0, 1)},
        [],
        ["<i>note"],
    )
    os.rename("out", "moved")

    with browser() as page:
        requests, faults = [], []
        page.on("requestfinished", lambda request: requests.append(request.url))
        for event in ("requestfailed", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto((tmp_path / "moved/report.html").as_uri())
        cards = page.locator("main figure")
        page.select_option("#order", "least")
        expect(cards.first.locator(".name")).to_have_text(names[9999])
        assert cards.count() <= 120
        assert page.locator("b, i, img").count() == 0
        page.locator("#more").scroll_into_view_if_needed()
        expect(cards.nth(119)).to_be_attached()
        page.select_option("#class", label="cat")
        expect(page.locator("#count")).to_have_text("5,000 of 10,000 photos")
        page.select_option("#show", "issues")
        expect(cards.locator(".issue")).to_have_text([f"Tagged cat, but looks like {classes[1]}"])
        expect(cards.locator(".mask")).to_be_visible()
        page.uncheck("header [name=masks]")
        expect(cards.locator(".mask")).to_be_hidden()
        cards.locator("svg").click()
        expect(page.locator("dialog .box")).to_be_visible()
        assert (faults, {url[:5] for url in requests} - {"data:"}) == ([], {"file:"})


@pytest.fixture
def report(browser, tmp_path):
    """Of 200 large photos. The first has a ring and a speck, the second's cat looks like a dog, and 50 are bare."""
    size, ring, speck = (1200, 900), np.zeros((900, 1200), bool), np.zeros((900, 1200), bool)
    ring[100:400, 100:400], ring[200:300, 200:300], speck[600:604, 600:606] = True, False, True
    cat, dog = outline(ring, size, 0, 0.9), outline(speck, size, 1, 0.2)
    objects = [[cat, dog], [cat._replace(score=0.3)], [cat._replace(score=0.1), dog._replace(score=0.9)]]
    objects += [[cat]] * 147 + [[]] * 50
    names, store = [f"{row}.jpg" for row in range(200)], LabelStore(locate(tmp_path / "spool"))
    store.add([LabelledPhoto(row, names[row], size, o, [one.label for one in o]) for row, o in enumerate(objects)])
    data = encoded(picture(size=(8, 6)).resize(size))
    labels = Labels("pets", ["cat", "dog"], store, lambda row: data, [1, 2], identities(names))
    Destination("out", [], "label").fill(labels, {1: TagIssue(0, 1)}, [])
    with browser() as page:
        page.goto((tmp_path / "out/report.html").as_uri())
        yield page


@pytest.mark.slow
def test_an_open_photo_has_its_own_pixels_true_masks_and_boxes_that_hide_nothing(report):
    from playwright.sync_api import expect

    report.get_by_role("link", name="0.jpg", exact=True).press("Enter")
    expect(report.locator("#stage text")).to_have_text(["cat 0.90", "dog 0.20"])
    (ring, speck), box = (report.locator("#stage .mask").nth(at) for at in range(2)), report.locator("#stage .box").last
    filled = "(path, points) => points.map(([x, y]) => path.isPointInFill(new DOMPoint(x + 0.5, y + 0.5)))"
    width = "async (one) => { const i = new Image(); i.src = one.href.baseVal; await i.decode(); return i.width }"

    assert report.locator("#stage image").last.evaluate(width) == 1200
    assert ring.evaluate(filled, [[99, 100], [100, 100], [199, 250], [200, 250], [399, 399]]) == [0, 1, 1, 0, 1]
    assert box.bounding_box()["x"] + 2 <= speck.bounding_box()["x"]
    for key in "jjf":
        report.keyboard.press(key)
    report.wait_for_function("document.querySelectorAll('#stage .mask')[1].getBoundingClientRect().width > 100")
    left = speck.bounding_box()["x"]
    report.mouse.move(50, 200), report.mouse.down(), report.mouse.move(120, 200, steps=3), report.mouse.up()
    assert speck.bounding_box()["x"] == pytest.approx(left + 70, abs=1)
    report.uncheck("dialog [name=masks]")
    expect(ring).to_be_hidden()
    for key in ("k", "Shift+Delete"):
        report.keyboard.press(key)
    expect(report.locator("#objects li")).to_have_text(["cat"])


@pytest.mark.slow
def test_filters_and_orders_follow_the_class_and_outlast_a_reload(report):
    from playwright.sync_api import expect

    names = report.locator("main .name")
    report.select_option("#order", "least")
    expect(names.first).to_have_text("1.jpg")
    expect(report.locator("main .tags").first).to_have_text("Tags: cat")
    report.select_option("#class", "dog")
    expect(names).to_have_text(["0.jpg", "2.jpg", "1.jpg"])
    report.fill("#search", "2.JPG ")
    report.reload()
    expect(names).to_have_text(["2.jpg"])
    report.go_back(), report.go_back()
    expect(report.locator("#count")).to_have_text("200 of 200 photos")
    report.locator("#more").scroll_into_view_if_needed()
    names.nth(100).scroll_into_view_if_needed()
    report.wait_for_function("history.state?.top === scrollY")
    report.reload()
    expect(names.nth(100)).to_be_in_viewport()


def test_classes_take_turns_and_those_with_corrections_wait():
    def photo(row, label, by_user=False):
        tags = [] if label is None else [label]
        return LabelledPhoto(row, str(row), (9, 9), [Instance(tag, 0.5, [], {}, []) for tag in tags], tags, by_user)

    labels = [0, 0, 0, 0, None, 1, 1, 2]
    order = review_order(photo(row, label, row == 0) for row, label in enumerate(labels))

    assert [labels[row] for row in order] == [1, 2, 0, 1, 0, 0, None, 0]
    assert order[-1] == 0
