import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from selenium import webdriver

from boxplace.errors import BoxplaceError
from boxplace.report.page import write_report
from boxplace.store.store import Store

HOSTILE = "<img src=x id=injected>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    quiet += " disable-component-update disable-sync"
    for flag in [*quiet.split(), f"user-data-dir={tmp_path_factory.mktemp('browser')}"] + ["no-sandbox"] * (
        os.geteuid() == 0
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def changed(store, folder, change):
    copy = Store(shutil.copytree(store.path, folder / "store"))
    shard = copy.read("default/0")
    shutil.rmtree(copy.path / "shards" / "default" / "0")
    copy.commit("default/0", change(shard))
    return copy


def test_the_page_works_offline_in_a_browser(store, browser, cli, tmp_path):
    cli("report", store.path, "--out", tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    assert browser.find_element("id", "edits").text == "40" and "It passed the gate" in browser.page_source
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [560] * 24
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    for table in browser.find_elements("css selector", ".charts table"):
        new, source = (
            [int(cell.text) for cell in table.find_elements("css selector", f"td:nth-child({n})")] for n in (3, 4)
        )
        assert sum(new) == 40 and sum(source) > 100
    assert "meets another box" in browser.find_element("id", "reasons").text
    line = browser.find_element("tag name", "line")
    assert line.value_of_css_property("display") != "none"
    browser.find_element("id", "boxes").click()
    assert line.value_of_css_property("display") == "none" and browser.get_log("browser") == []


def test_users_text_stays_text_and_a_large_store_gives_a_small_page(store, browser, tmp_path):
    def grown(shard):
        rejects = pd.concat([shard.rejects.head(1)] * 5000).assign(
            edit_id=[f"{HOSTILE}{n}" for n in range(5000)], gave_up=1
        )
        return replace(shard, edits=pd.concat([shard.edits.assign(variant=HOSTILE)] * 500), rejects=rejects)

    page = write_report(changed(store, tmp_path, grown).path)
    browser.get(page.as_uri())
    assert page == tmp_path / "store.html" and page.stat().st_size < 6e6
    assert not browser.find_elements("id", "injected") and HOSTILE in browser.find_element("id", "missing").text
    assert browser.find_element("id", "shortfall").text == "5,000" and "not been validated" in browser.page_source


def test_it_replaces_no_file_but_a_report(town, store, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    for page, message in ((tmp_path / "mine.html", "is no report"), (town.dataroot / "a.html", "inside the source")):
        with pytest.raises(BoxplaceError, match=message):
            write_report(store.path, page)
    assert (tmp_path / "mine.html").read_text() == "mine"
