"""Drives the dashboard or a report in headless Chromium. TTCC_SCREENSHOTS names a directory for pictures."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

SIZES = {"narrow": 390, "wide": 1280}

part, address, ttctl, hostile_name = sys.argv[1:]
expect.set_options(timeout=60_000)


def ctl(words, *more):
    return subprocess.run([ttctl, *words.split(), *more], check=True, capture_output=True, text=True).stdout.strip()


def look(page, name):
    """Nothing may spill sideways, on a phone or a desk."""
    for size, width in SIZES.items():
        page.set_viewport_size({"width": width, "height": 800})
        if pictures := os.environ.get("TTCC_SCREENSHOTS"):
            page.screenshot(path=f"{pictures}/{name}-{size}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} is too wide when {size}"


def dashboard(page):
    page.goto(f"http://{address}/")
    expect(page.locator("#running-count")).to_have_text("0")
    expect(page.locator("#nodes .node")).to_have_count(4)
    expect(page.locator("#nodes .card")).to_have_count(12)
    look(page, "dashboard-unused")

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
    expect(page.locator("#nodes .node", has_text="cloud1")).to_contain_text("job 5 of")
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

    look(page, "search")

    for size in SIZES:
        keeps_its_place(page, size)


def keeps_its_place(page, size):
    """An update leaves the scroll, the focus and what is being typed, even as rows come and go above."""
    page.set_viewport_size({"width": SIZES[size], "height": 500})
    page.goto(f"http://{address}/")
    page.get_by_role("searchbox").press_sequentially("half a wo")
    first = ctl(f"submit --name typing-{size} --gpus a100:4 --time 9h -- true")
    expect(page.locator("#waiting")).to_contain_text(f"typing-{size}")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half a wo")

    link = page.locator(f"#waiting-{first} a")
    link.focus()
    link.evaluate("link => link.scrollIntoView()")
    top = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    ctl(f"submit --name ahead-{size} --gpus a100:4 --time 5m -- true")
    expect(page.locator("#waiting")).to_contain_text(f"ahead-{size}")
    expect(link).to_be_focused()
    assert abs(link.bounding_box()["y"] - top) < 100, f"the page has jumped when {size}"


def history(page):
    for size, width in SIZES.items():
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"http://{address}/")
        page.get_by_role("link", name="History").click()
        page.get_by_role("link", name="Yesterday").click()
        expect(page.locator("#ended h2")).to_contain_text("ended on 1970-01-01")
        expect(page.locator("#ended tbody tr")).to_have_count(50)
        newest = page.locator("#ended tbody tr").first.get_attribute("id")
        page.get_by_role("link", name="Next").click()
        expect(page.locator(f"#{newest}")).to_have_count(0)

        page.get_by_label("User", exact=True).fill("Radio1")
        page.get_by_label("State").select_option("completed")
        page.get_by_role("button", name="Show").click()
        page.wait_for_url("**/history?user=Radio1*")
        users = page.locator("#ended td[data-title=User]")
        expect(users.first).to_be_visible()
        assert set(users.all_text_contents()) == {"radio1"}, size

        page.get_by_role("searchbox").fill("2")
        page.keyboard.press("Enter")
        expect(page.locator("#exact")).to_contain_text("vision1")

        page.goto(f"http://{address}/")
        page.get_by_role("link", name="Who has used them").click()
        page.get_by_role("link", name="Yesterday").click()
        page.get_by_role("link", name="By GPU type").click()
        expect(page.locator("#chart .legend")).to_contain_text("h100")
        expect(page.locator("#chart .columns > div")).to_have_count(24)
        expect(page.locator("#shares")).to_contain_text("900")
        with page.expect_download() as download:
            page.locator("#by-account").get_by_role("link", name="Download CSV").click()
        rows = {row["account"]: row for row in csv.DictReader(Path(download.value.path()).read_text().splitlines())}
        expect(page.locator("#by-account")).to_contain_text(f"{float(rows['vision']['gpu_hours']):.2f}")

    for name, path in [("history", "history"), ("usage", "usage?period=yesterday"), ("front", "")]:
        page.goto(f"http://{address}/{path}")
        look(page, f"{name}-after-a-day")


def cards(page):
    page.goto(f"http://{address}/")
    expect(page.locator(".holder")).to_have_text(re.compile(r"GPU 0-1: job 1 of .*, 50% busy, GPU 1 idle for"))
    expect(page.locator(".card.idle")).to_have_count(1)
    urgent = ctl("submit --name urgent --gpus t4:1 --hold -- true")
    ctl(f"update {urgent} --priority 1")
    ctl(f"release {urgent}")
    expect(page.locator("#preemptions")).to_contain_text(f"was preempted for job {urgent}")
    expect(page.locator("#preemptions")).to_contain_text("an administrator has given priority")
    expect(page.locator(".holder")).to_contain_text("busy")
    look(page, "cards")


def outage(page):
    for name, path in [("dashboard", ""), ("search", "?find=x"), ("history", "history"), ("usage", "usage")]:
        page.goto(f"http://{address}/{path}")
        look(page, f"{name}-empty")
    for name, command in [("fails", "false"), ("absent", "/no/such/program"), ("works", "true")]:
        subprocess.run([ttctl, "wait", ctl(f"submit --name {name} --gpus 1 --", command)], capture_output=True)
    page.goto(f"http://{address}/job?id=1")
    expect(page.locator("#efficiency")).to_contain_text("CPU time")
    look(page, "job-ended")
    page.goto(f"http://{address}/history")
    expect(page.locator("#ended")).to_contain_text("exited with status 1")
    look(page, "history-with-failures")

    page.evaluate("window.neverReloaded = true")
    page.get_by_label("Account").fill("unsent")
    warning = page.locator("#stale")
    Path("kill").touch()
    expect(warning).to_contain_text(re.compile(r"This page is \d+ seconds old"))
    for width in SIZES.values():
        page.set_viewport_size({"width": width, "height": 250})
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert page.evaluate("scrollY") > 0
        expect(warning).to_be_in_viewport(ratio=1)
    look(page, "outage")

    Path("restart").touch()
    expect(warning).to_be_hidden()
    ctl("wait", ctl("submit --name afterwards -- true"))
    expect(page.locator("#ended td.name")).to_have_text(["afterwards", "works", "absent", "fails"])
    Path("freeze").touch()
    expect(warning).to_be_visible()
    Path("thaw").touch()
    expect(warning).to_be_hidden()
    expect(page.get_by_label("Account")).to_have_value("unsent")
    assert page.evaluate("window.neverReloaded")
    faults[:] = [fault for fault in faults if "net::ERR_" not in fault]


def report(page):
    page.goto(Path("empty.html").resolve().as_uri())
    expect(page.locator("body")).to_contain_text("No job was replayed")
    look(page, "report-empty")
    page.goto(Path("busy.html").resolve().as_uri())
    expect(page.locator("section").first).to_contain_text(re.compile("did best|equally well"))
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
    {"cards": cards, "dashboard": dashboard, "history": history, "outage": outage, "report": report}[part](page)
assert not faults, faults
