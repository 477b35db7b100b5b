"""The report in headless Chromium."""

import io
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from sklearn.datasets import load_iris

import sphering
from sphering.plot import style
from tests.system import require

NAMES = [
    "<script>window.hit=1</script>",
    '"><img src=x onerror="window.hit=1">',
    "$\\bad{$ {{ 7*7 }} &amp; ]]>",
    "花瓣宽\x00\x1b\u202e" + "w" * 60,
]
ROW = "</script><b onmouseover=window.hit=1>far"
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync"
)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """A browser that has loaded a report whose every name is hostile."""
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    require(browser and driver, "chromium and chromium-driver")
    iris, path = load_iris(), tmp_path_factory.mktemp("report") / "report.html"
    frame = pd.DataFrame(iris.data, [f"flower {row}" for row in range(150)], NAMES)
    frame.loc[ROW] = 7, 5.5, 3, 2
    labels = pd.Series([*np.array(NAMES)[iris.target], "~"], name=NAMES[1])
    pca = sphering.PCA(2, whiten=True).fit(frame)
    sphering.report(pca, frame, path, color_by=labels, title=f"</title>{NAMES[0]}")

    options = webdriver.ChromeOptions()
    options.binary_location = browser
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "window-size=1200,900", *["no-sandbox"] * as_root]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.get("about:blank")
        chromium.get_log("performance")
        chromium.get(path.as_uri())
        yield chromium


def pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("RGB")).astype(int)


def test_it_loads_with_no_error_and_no_request(page):
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    asked = [e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [page.current_url]
    assert page.get_log("browser") == []


def test_every_chart_is_drawn(page):
    charts = page.find_elements(By.TAG_NAME, "img")
    assert len(charts) == 12
    for chart in charts:
        assert chart.get_property("naturalWidth") > 0
        page.execute_script("arguments[0].scrollIntoView()", chart)
        assert (np.ptp(pixels(chart), axis=2) > 60).sum() > 300  # Dots that are not grey.


def test_hostile_names_stay_text(page):
    words = page.find_element(By.TAG_NAME, "body").text
    assert all(name in words for name in [*NAMES[:3], "花瓣宽", ROW])
    assert page.title == f"</title>{NAMES[0]}"
    assert page.find_elements(By.CSS_SELECTOR, "b, [onerror], [onmouseover], img[src=x]") == []
    assert page.execute_script("return window.hit") is None


def test_pointing_at_a_row_names_it(page):
    scores = page.find_element(By.CSS_SELECTOR, "[data-steps]")
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", scores)
    # The far row alone has the fourth colour. It is found as a reader would: by looking.
    color = np.array(list(bytes.fromhex(style.COLORS[3][1:])))
    shot = pixels(scores)
    down, across = np.argwhere(np.abs(shot - (0.85 * color + 0.15 * 255)).max(axis=2) < 6)[0]
    tip, pointer = scores.find_element(By.CLASS_NAME, "tip"), webdriver.ActionChains(page, 0)
    place = int(across - shot.shape[1] / 2), int(down - shot.shape[0] / 2)
    pointer.move_to_element_with_offset(scores, *place).perform()
    assert tip.text == f"{ROW} (~)"
    pointer.move_to_element(page.find_element(By.TAG_NAME, "h1")).perform()
    assert not tip.is_displayed()
    assert (page.execute_script("return window.hit"), page.get_log("browser")) == (None, [])


def test_it_fits_a_phone(page):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    root = page.find_element(By.TAG_NAME, "html")
    widths = root.get_property("scrollWidth"), root.get_property("clientWidth")
    chart = page.find_element(By.TAG_NAME, "img").size["width"]
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert 300 < chart < widths[0] == widths[1] <= 360
