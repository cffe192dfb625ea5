"""Time each slider of the explorer in Chromium, from a key press to the new picture on the screen.

Run it as `python benchmarks/explorer.py`. The target is 300 ms.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

MOVES = 9
SLIDERS = {
    "Slope m": "line",
    "Intercept b": "line",
    "Degree": "degrees",
    "Penalty": "degrees",
    "Collinearity": "collinearity",
}
ROWS = 1_000_000

# The clock starts at the key's own time stamp, and stops once the new image is decoded and its frame painted.
WATCH = """part => {
    const image = () => document.querySelector(`#${part} img`), old = image().src;
    const frame = () => new Promise(requestAnimationFrame);
    window.elapsed = new Promise(done => addEventListener("keydown", async key => {
        while (!image() || image().src === old) await frame();
        await image().decode();
        await frame();
        setTimeout(() => done(performance.now() - key.timeStamp));
    }, {once: true, capture: true}));
}"""


def milliseconds(page, name, part):
    slider = page.get_by_role("slider", name=name)
    slider.evaluate("thumb => thumb.scrollIntoView({block: 'start'})")
    page.evaluate(WATCH, part)
    slider.press("ArrowRight")
    return page.evaluate("window.elapsed")


def measure(browser, label, *data):
    command = [sys.executable, "-m", "suora", "explore", "--no-browser", *data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, browser.new_page() as page:
        try:
            page.goto(server.stdout.readline().split()[-1])
            for part in SLIDERS.values():
                page.locator(f"#{part} img").wait_for()
            for name, part in SLIDERS.items():
                times = [milliseconds(page, name, part) for _ in range(MOVES)]
                print(f"| {label} | {name} | {statistics.median(times):.0f} ms | {max(times):.0f} ms |", flush=True)
        finally:
            server.terminate()


def main():
    x, noise = np.random.default_rng(0).standard_normal((2, ROWS))
    print("| points | slider | median | slowest |\n| --- | --- | --- | --- |")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "big.csv")
        np.savetxt(path, np.column_stack((x, x + noise)), "%.5f", ",", header="x,y", comments="")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(browser, "coffee")
        measure(browser, f"a file of {ROWS:,} rows", path)


if __name__ == "__main__":
    main()
