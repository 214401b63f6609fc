import os

import numpy as np
import pytest

from data_prep.exports.identities import identities
from data_prep.exports.instances import outline
from data_prep.exports.labels import LabelledPhoto, Labels, LabelStore, TagIssue
from data_prep.storage import locate
from orchestrator.commands.destination import Destination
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
    Destination("out", [], "label").fill(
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
        expect(cards.first.locator(".name")).to_have_text(names[9999])
        assert cards.count() <= 120
        assert page.locator("b, i, img").count() == 0
        page.locator("#more").scroll_into_view_if_needed()
        expect(cards.nth(119)).to_be_attached()
        page.select_option("#class", label="cat")
        expect(page.locator("#count")).to_have_text("5,000 of 10,000 photos")
        page.check("#issues")
        expect(cards.locator(".issue")).to_have_text([f"Tagged cat, but looks like {classes[1]}"])
        expect(cards.locator("polygon")).to_be_visible()
        page.uncheck("#masks")
        expect(cards.locator("polygon")).to_be_hidden()
        cards.locator("svg").click()
        expect(page.locator("dialog rect")).to_be_visible()
        assert (faults, {url[:5] for url in requests}) == ([], {"file:"})
