"""Drives the dashboard or a report in headless Chromium. TTCC_SCREENSHOTS names a directory for pictures."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

part, address, ttctl, hostile_name = sys.argv[1:]
expect.set_options(timeout=60_000)


def ctl(words, *more):
    return subprocess.run([ttctl, *words.split(), *more], check=True, capture_output=True, text=True).stdout.strip()


def look(page, name):
    """Nothing may spill sideways, on a phone or a desk."""
    for size, width in [("narrow", 390), ("wide", 1280)]:
        page.set_viewport_size({"width": width, "height": 800})
        if pictures := os.environ.get("TTCC_SCREENSHOTS"):
            page.screenshot(path=f"{pictures}/{name}-{size}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} is too wide when {size}"


def dashboard(page):
    page.goto(f"http://{address}/")
    expect(page.locator("#running-count")).to_have_text("0")
    expect(page.locator("#nodes .node")).to_have_count(4)
    expect(page.locator("#nodes .card")).to_have_count(12)
    look(page, "dashboard-empty")

    page.evaluate("window.neverReloaded = true")
    ctl("reserve field-trial --account vision --nodes edge2 --start 3h --duration 2h")
    ctl("submit --name warm-up --gpus h100:2 --time 20m -- true")
    ctl("submit --name pretrain --gpus h100:2 --time 5h -- true")
    ctl("submit --name finetune --gpus 2 --prefer h100,a100 --movable --time 4h -- true")
    ctl("submit --name segment --gpus a100:1 --time 2h -- true")
    ctl("submit --name beamform --gpus t4:1 --device sdr:1 --time 150m -- true")
    ctl("submit --name sweep --array 1-30%4 --gpus t4:0.5 --time 50m -- true")
    ctl("clock advance 30m")
    wide = ctl("submit --name distill --gpus a100:4 --time 3h -- true")
    ctl("submit --name ablation --gpus a100:2 --time 6h -- true")
    ctl(f"submit --name evaluate --gpus 1 --dependency afterok:{wide} --time 20m -- true")
    expect(page.locator("#waiting")).to_contain_text("evaluate")
    expect(page.locator("#waiting")).to_contain_text("with a reservation")
    expect(page.locator("#running")).to_contain_text("pretrain")
    expect(page.locator("#trades")).to_contain_text("job 4 gave up a100:2")
    expect(page.locator("#timeline")).to_contain_text("field-trial")
    expect(page.locator("#timeline")).to_contain_text("distill")
    assert page.evaluate("window.neverReloaded")
    look(page, "dashboard-busy")

    page.locator("#waiting").get_by_role("link", name=wide, exact=True).click()
    expect(page.locator("main")).to_contain_text("It needs 4 GPUs")
    look(page, "job")

    ctl("submit --hold --name", hostile_name, "--", "true")
    page.get_by_role("searchbox").fill("<script>")
    page.keyboard.press("Enter")
    expect(page.locator("#waiting td.name")).to_contain_text(["<script>alert(1)</script>"])
    expect(page.locator("#running")).to_contain_text("None")

    assert not faults, faults
    page.context.set_offline(True)
    expect(page.locator("#stale")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#stale")).to_be_hidden()
    faults[:] = [fault for fault in faults if "ERR_INTERNET_DISCONNECTED" not in fault]


def report(page):
    page.goto(Path("empty.html").resolve().as_uri())
    expect(page.locator("body")).to_contain_text("No job was replayed")
    look(page, "report-empty")
    page.goto(Path("busy.html").resolve().as_uri())
    for chart in ["utilization", "queue", "waits", "timelines"]:
        expect(page.locator(f"#{chart} svg").first).to_be_visible()
    for policy in ["ttcc", "easy", "fcfs"]:
        expect(page.locator("#comparison")).to_contain_text(policy)
    look(page, "report-busy")


faults = []
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    ours = (f"http://{address}/", Path.cwd().resolve().as_uri(), "data:")
    page.on("request", lambda request: request.url.startswith(ours) or faults.append(f"asked for {request.url}"))
    page.on("console", lambda message: message.type != "error" or faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append("a job's name ran as a script"))
    {"dashboard": dashboard, "report": report}[part](page)
assert not faults, faults
