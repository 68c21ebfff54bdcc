"""The review page in a browser. Every wait is for a condition.

Chromium is the default. Set PANCREASEG_BROWSER to a Firefox executable to use that instead.
"""

import os
import shutil
from threading import Event, Thread

import nibabel as nib
import numpy as np
import pytest
from helpers import voxels
from playwright.sync_api import expect, sync_playwright
from review_folder import add_case, break_cases, install_click_model, small_phantom, summary
from scipy.spatial.transform import Rotation

from pancreaseg.apps.review.editor import Editor, EditState
from pancreaseg.apps.review.routes import create_app
from pancreaseg.apps.review.server import LoopbackServer
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.review import Review

TIMEOUT_MS = 30_000
MARKUP_NAME = "<img src=x> & #1"
# A block with a bright voxel in each plane through its centre. Arrays are (x, y, z).
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
BRIGHT_VOXELS = [(20, 14, 16), (27, 18, 7), (11, 25, 12)]
HU = np.full((40, 36, 24), -1000, np.int16)
HU[4:-4, 4:-4, 2:-2] = -100
HU[tuple(np.transpose(BRIGHT_VOXELS))] = 1000
MASK = np.zeros(HU.shape, np.uint8)
MASK[17:24, 15:22, 9:16] = 1
# The centre and count of a canvas's pixels whose red, green and blue are all within a range, in page coordinates.
FIND_PIXELS = """(canvas, [low, high]) => {
    const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const corner = canvas.getBoundingClientRect();
    let [x, y, count] = [0, 0, 0];
    for (let index = 0; index < data.length / 4; index++) {
        if (![0, 1, 2].every((c) => data[4 * index + c] >= low[c] && data[4 * index + c] <= high[c])) continue;
        [x, y, count] = [x + (index % width) + 0.5, y + Math.floor(index / width) + 0.5, count + 1];
    }
    return [corner.x + x / count, corner.y + y / count, count];
}"""
WHITE = [[200, 200, 200], [255, 255, 255]]
VIOLET = [[70, 40, 95], [100, 65, 120]]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which(os.environ.get("PANCREASEG_BROWSER", "chromium")) or shutil.which("google-chrome")
    if path is None:
        (pytest.fail if os.environ.get("PANCREASEG_NEEDS_BROWSER") else pytest.skip)("no chromium is on the PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        if "firefox" in path:
            yield playwright.firefox.launch(executable_path=path, channel="moz-firefox")
        else:
            yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def server(segmenter, tmp_path):
    with LoopbackServer(create_app(OutputFolder(tmp_path / "out"), segmenter), 0) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(browser, server):
    """Has the token, and the uncertainty overlay off. A script error, or a request elsewhere, fails the test."""
    faults = []
    with browser.new_context(base_url=server.origin, viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        settings = f"localStorage.token ??= '{server.token}'; localStorage.showsUncertainty ??= false"
        page.add_init_script(f"if (location.host) {{ {settings} }}")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: server.origin in r.url or r.url.startswith("data:") or faults.append(r.url))
        yield page
    assert not faults


@pytest.fixture
def click_model(monkeypatch):
    return install_click_model(monkeypatch)


def add_cases(root, count):
    for index in range(count):
        add_case(root, f"case{index}", HU, MASK, AFFINE, confidence=0.7 + index / 100)


def wait_until_idle(page):
    page.wait_for_function("() => document.body?.ariaBusy === 'false'")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    wait_until_idle(page)


def press_to_open(page, key, title):
    with page.expect_navigation():
        page.keyboard.press(key)
    wait_until_idle(page)
    assert page.locator("h1").inner_text() == title


def open_gallery(page, thumbnail_count):
    page.goto("/")
    page.wait_for_function("count => document.querySelectorAll('.thumbnail img').length === count", arg=thumbnail_count)


def open_case(page, name="case0"):
    page.goto(f"/case?name={name}")
    wait_until_idle(page)


def get_axial_point(page, right_px=0, down_px=0):
    """Relative to the centre of the axial plane, which starts at the centre of the mask."""
    box = page.locator("canvas").first.bounding_box()
    return round(box["x"] + box["width"] / 2 + right_px), round(box["y"] + box["height"] / 2 + down_px)


def drag(page, start, end, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end)
    page.mouse.up(button=button)
    wait_until_idle(page)


def paint(page, down_px=-100):
    press(page, "b")
    drag(page, get_axial_point(page, -100, down_px), get_axial_point(page, -70, down_px))


def find_pixels(page, color_range=WHITE, plane_index=0):
    return page.locator("canvas").nth(plane_index).evaluate(FIND_PIXELS, color_range)


def get_verdicts(root):
    return {name: row["verdict"] for name, row in summary(root).items() if row["verdict"]}


def get_alert(page):
    return page.locator("#alert").text_content()


def get_selected_names(page):
    return page.locator("[aria-current=true] .name").all_inner_texts()


def get_listed_names(page):
    return page.locator("#cases .name:visible").all_inner_texts()


def test_page_shows_nothing_until_it_is_opened_with_the_token(browser, server, tmp_path):
    add_cases(tmp_path, 1)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(server.origin)
        expect(page.get_by_role("alert")).to_contain_text("token")
        assert not get_listed_names(page)
        page.goto(server.url)
        expect(page.locator(".thumbnail img")).to_have_count(1)
        assert server.token not in page.evaluate("location.href")


def test_review_goes_from_the_gallery_to_a_saved_correction(page, tmp_path):
    hu, mask, affine = small_phantom()
    for name, confidence in (("good", 0.9), (MARKUP_NAME, 0.6), ("worst", 0.2)):
        add_case(tmp_path, name, hu, mask, affine, confidence=confidence)
    open_gallery(page, 3)
    assert get_listed_names(page) == ["worst", MARKUP_NAME, "good"]
    press(page, "r")
    press_to_open(page, "Enter", MARKUP_NAME)
    paint(page, -200)
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as warning:
        page.evaluate("setTimeout(() => location.assign('/'))")
    assert warning.value.type == "beforeunload"
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "n")
    expect(page.locator("#unsaved")).to_have_text("1 unsaved edit")
    shown_volume = page.locator(".volume").inner_text()
    press_to_open(page, "a", "good")
    press_to_open(page, "a", "out")
    press(page, "r")  # one too many
    expect(page.locator("#progress")).to_have_text("3 of 3 reviewed")

    assert get_verdicts(tmp_path) == {"worst": "rejected", MARKUP_NAME: "corrected", "good": "accepted"}
    assert f"{float(summary(tmp_path)[MARKUP_NAME]['volume_ml']):.1f} mL" == shown_volume
    added = np.argwhere(voxels(tmp_path / f"out/{MARKUP_NAME}.nii.gz") != mask)
    assert len(set(added[:, 2])) == 1
    offset_ras = affine[:3, :3] @ (added.mean(0) - np.argwhere(mask).mean(0))
    assert (offset_ras[:2] > 0).all()  # the screen's upper left is the patient's right and front


def test_undo_reverts_the_last_verdict_on_either_page_and_names_it(page, tmp_path):
    add_cases(tmp_path, 3)
    open_gallery(page, 3)
    press(page, "a", "r", "ArrowUp", "a", "u")
    assert get_verdicts(tmp_path) == {"case0": "accepted", "case1": "rejected"}
    expect(page.locator("#status")).to_have_text("Undone: case1 went from “accepted” to “rejected”.")
    press(page, "u", "u", "y")
    assert get_verdicts(tmp_path) == {"case0": "accepted"}

    open_case(page, "case1")
    press_to_open(page, "r", "case2")
    paint(page)
    press(page, "z", "z")  # one too many
    assert get_verdicts(tmp_path) == {"case0": "accepted", "case1": "rejected"}
    press_to_open(page, "u", "case1")
    assert get_verdicts(tmp_path) == {"case0": "accepted"}
    expect(page.locator("#status")).to_contain_text("Undone: case1")


def test_gallery_keys_act_only_on_a_selected_row_in_view(page, tmp_path):
    add_cases(tmp_path, 9)
    open_gallery(page, 9)
    rows = page.locator("#cases > li")
    for _ in range(5):  # the name and both buttons of case0, and then the name and Accept of case1
        page.keyboard.press("Tab")
    assert get_selected_names(page) == ["case1"]
    page.mouse.move(700, 400)
    page.mouse.wheel(0, 2000)
    expect(page.locator("[aria-current=true]")).to_have_count(0)
    press(page, "r", "Enter")
    assert "No case is selected" in get_alert(page)
    assert not get_verdicts(tmp_path)

    rows.nth(8).get_by_text("Reject").click()
    box = rows.nth(7).bounding_box()
    page.mouse.click(box["x"] + 3, box["y"] + 3)
    assert rows.nth(7).bounding_box() == box
    press(page, "a", "a")  # one too many
    assert get_verdicts(tmp_path) == {"case7": "accepted", "case8": "rejected"}

    rows.nth(5).get_by_text("Accept").dblclick()
    press(page, "u")
    assert get_verdicts(tmp_path) == {"case7": "accepted", "case8": "rejected"}


def test_gallery_counts_and_explains_cases_that_cannot_be_shown(page, tmp_path):
    add_cases(tmp_path, 1)
    break_cases(tmp_path)
    open_gallery(page, 1)
    expect(page.locator("#errors")).to_have_text("5 cannot be shown")
    expect(page.locator("#cases > li", has_text="replaced_scan")).to_contain_text("has changed since")
    press(page, "a", "ArrowDown", *["ArrowDown", "a"] * 5)
    expect(page.locator("#progress")).to_have_text("1 of 6 reviewed")
    open_case(page, "replaced_scan")
    assert "has changed since" in get_alert(page)
    press(page, "a")
    assert get_verdicts(tmp_path) == {"case0": "accepted"}


def test_gallery_filters_searches_and_returns_to_the_opened_row(page, tmp_path):
    add_cases(tmp_path, 6)
    add_case(tmp_path, "arterial", HU, MASK, AFFINE, patient="p1", visit="v1", flags=["cut_by_edge"])
    add_case(tmp_path, "unenhanced", HU, MASK, AFFINE, patient="p1", visit="v1", confidence=0.715)
    open_gallery(page, 8)
    names = ["case0", "case1", "arterial", "unenhanced", "case2", "case3", "case4", "case5"]
    assert get_listed_names(page) == names
    page.keyboard.type("/art")
    assert get_listed_names(page) == ["arterial"]
    assert not get_verdicts(tmp_path)
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Flag").select_option("cut_by_edge")
    assert get_listed_names(page) == ["arterial"]
    page.get_by_label("Flag").select_option("")
    page.get_by_label("Verdict").select_option("unreviewed")

    press(page, *["ArrowDown"] * 6)
    press_to_open(page, "Enter", "case3")
    press_to_open(page, "r", "case4")
    press_to_open(page, "n", "case5")
    press_to_open(page, "p", "case4")
    press_to_open(page, "Escape", "out")
    assert get_listed_names(page) == names
    assert get_selected_names(page) == ["case4"]
    expect(page.locator("[aria-current=true]")).to_be_in_viewport(ratio=0.99)
    page.get_by_label("Verdict").select_option("rejected")
    assert get_listed_names(page) == ["case3"]


def test_edits_that_change_nothing_leave_an_accepted_mask_the_models(page, tmp_path, click_model):
    add_cases(tmp_path, 1)
    open_case(page)
    page.mouse.click(*get_axial_point(page))
    expect(page.locator("#status")).to_contain_text("Nothing changed")
    paint(page)
    drag(page, get_axial_point(page, -100, -100), get_axial_point(page, -70, -100), "right")
    press_to_open(page, "a", "out")
    row = summary(tmp_path)["case0"]
    assert (row["verdict"], row["mask_source"], row["confidence"]) == ("accepted", "model", "0.7")


def test_accept_is_refused_once_after_a_failed_click(page, tmp_path):
    """The demo model has no click network."""
    add_cases(tmp_path, 1)
    open_case(page)
    page.mouse.click(*get_axial_point(page, -100))
    wait_until_idle(page)
    assert "not trained for clicks" in get_alert(page)
    press(page, "a")
    assert "an edit failed" in get_alert(page)
    assert not get_verdicts(tmp_path)
    press_to_open(page, "a", "out")
    assert get_verdicts(tmp_path) == {"case0": "accepted"}


def test_no_mask_is_saved_unseen(page, tmp_path, click_model, monkeypatch):
    add_cases(tmp_path, 1)
    open_case(page)
    can_answer = Event()
    apply_click = click_model.apply
    monkeypatch.setattr(click_model, "apply", lambda *arguments: can_answer.wait(30) and apply_click(*arguments))
    page.mouse.click(*get_axial_point(page, -100))
    page.keyboard.press("a")
    can_answer.set()
    wait_until_idle(page)
    assert "had not been shown" in get_alert(page)
    monkeypatch.setattr(Editor, "apply_edits", lambda editor, edits: EditState(np.arange(9)))  # as another model might
    press(page, "s")
    assert "save again" in get_alert(page)
    assert not get_verdicts(tmp_path)


def test_redo_restores_an_edit_and_a_verdict_elsewhere_does_not_strand_it(page, tmp_path):
    add_cases(tmp_path, 1)
    open_case(page)
    paint(page)
    paint(page, -60)
    shown_volume = page.locator(".volume").inner_text()
    press(page, "Control+z")
    expect(page.locator("#status")).to_contain_text("Undone: a brush stroke")
    expect(page.locator("#unsaved")).to_have_text("1 unsaved edit")
    Review.of(OutputFolder(tmp_path / "out").case("case0")).judge("rejected")
    press(page, "Control+Shift+z")
    expect(page.locator("#unsaved")).to_have_text("2 unsaved edits")
    press(page, "s")
    assert get_verdicts(tmp_path) == {"case0": "corrected"}
    assert f"{float(summary(tmp_path)['case0']['volume_ml']):.1f} mL" == shown_volume

    Review.of(OutputFolder(tmp_path / "out").case("case0")).judge("rejected")
    press(page, "a")
    assert "Another tab has set case0 to “rejected”" in get_alert(page)
    assert get_verdicts(tmp_path) == {"case0": "rejected"}


def test_erasing_spreading_and_removing_clicks_add_no_voxel(page, tmp_path, click_model):
    mask = MASK.copy()
    mask[17:24, 15:22, 2:22] = 1
    add_case(tmp_path, "case0", HU, mask, AFFINE)
    open_case(page)
    press(page, "b")
    edge = (get_axial_point(page, -30, -30), get_axial_point(page, 30, -30))
    for keys, caption in ((["ArrowDown"] * 7, "6 / 24"), (["ArrowUp"] * 14, "20 / 24")):
        press(page, *keys)
        expect(page.locator("figcaption output").first).to_have_text(caption)
        drag(page, *edge, "right")
    press(page, "f")
    assert "Slices 6 and 20 are 42 mm apart and were not joined" in get_alert(page)
    press(page, "c")
    page.mouse.click(*get_axial_point(page, 0, -8), button="right")
    expect(page.locator("#unsaved")).to_have_text("4 unsaved edits")
    press(page, "s")
    saved = voxels(tmp_path / "out/case0.nii.gz")
    assert (saved <= mask).all()
    assert saved[..., 6].sum() < mask[..., 6].sum()
    assert not saved[18:23, 19:22, 19].any()


GRIDS = {
    "flipped": np.diag([-3.0, 3.0, -3.0]),
    "oblique": Rotation.from_euler("xyz", [12, -9, 20], degrees=True).as_matrix() @ np.diag([3.0, -3.0, 3.0]),
    "thick": np.diag([-2.5, -2.5, 9.0]),
    "sagittal": np.array([[0, 0, -5.0], [3.0, 0, 0], [0, -3.0, 0]]),
}


def test_click_lands_on_the_voxel_that_is_drawn_under_it(page, tmp_path, click_model):
    for name, axes in GRIDS.items():
        affine = nib.affines.from_matvec(axes, [30, -70, 110])
        add_case(tmp_path, name, HU, MASK, affine)
        open_case(page, name)
        points = [find_pixels(page, plane_index=index)[:2] for index in range(3)]
        page.mouse.click(*points[0], button="right")
        page.keyboard.down("Control")  # a right click on macOS
        page.mouse.click(*points[1])
        page.keyboard.up("Control")
        page.mouse.click(*points[2])
        wait_until_idle(page)
        assert [click.adds for click in click_model.clicks] == [False, False, True]
        clicked = nib.affines.apply_affine(np.linalg.inv(affine), [click.point for click in click_model.clicks])
        assert sorted(map(tuple, clicked.round(2))) == sorted(BRIGHT_VOXELS), name
        click_model.clicks.clear()
        press(page, "z")


def send_wheel_events(page, point, delta_y, count, is_pinch=False):
    """Many small deltas, as a trackpad sends. A pinch is reported as the wheel with Ctrl."""
    options = {"deltaY": delta_y, "ctrlKey": is_pinch, "clientX": point[0], "clientY": point[1], "cancelable": True}
    script = "(canvas, [options, count]) => { while (count--) canvas.dispatchEvent(new WheelEvent('wheel', options)); }"
    page.locator("canvas").first.evaluate(script, [options, count])


def test_trackpad_gestures_move_the_view_and_edit_nothing(page, tmp_path):
    add_cases(tmp_path, 1)
    open_case(page)
    start = np.array(find_pixels(page)[:2])
    coronal_pixels = find_pixels(page, plane_index=1)
    anchor = get_axial_point(page, 40, 20)
    send_wheel_events(page, anchor, -2, 20, is_pinch=True)
    assert find_pixels(page)[:2] == pytest.approx(anchor + np.exp(0.4) * (start - anchor), abs=1.5)
    send_wheel_events(page, anchor, 20, 2, is_pinch=True)
    assert find_pixels(page)[:2] == pytest.approx(start, abs=1)

    press(page, "b")
    page.keyboard.down("Space")
    drag(page, get_axial_point(page), get_axial_point(page, -30, 40))
    page.keyboard.up("Space")
    press(page, "m")
    drag(page, get_axial_point(page), get_axial_point(page, 10, 10))
    assert find_pixels(page)[:2] == pytest.approx(np.add(start, [-20, 50]), abs=1)
    assert find_pixels(page, plane_index=1) == coronal_pixels

    axial_pixels = find_pixels(page)
    page.keyboard.down("Shift")
    page.mouse.click(*axial_pixels[:2])
    page.keyboard.up("Shift")
    expect(page.locator("figcaption output")).to_have_text(["13 / 24", "26 / 36", "12 / 40"])
    assert find_pixels(page) == axial_pixels
    for index in (1, 2):
        box = page.locator("canvas").nth(index).bounding_box()
        center = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert find_pixels(page, plane_index=index)[:2] == pytest.approx(center, abs=1)

    send_wheel_events(page, anchor, -4, 30)
    expect(page.locator("figcaption output").first).to_have_text("16 / 24")
    expect(page.locator("#unsaved")).to_be_empty()


def test_window_preset_carries_over_and_an_edit_does_not_move_the_planes(page, tmp_path):
    add_cases(tmp_path, 1)
    add_case(tmp_path, "long_name_" * 12, HU, MASK, AFFINE, confidence=0.5, flags=["cut_by_edge", "implausible_volume"])
    page.set_viewport_size({"width": 1000, "height": 640})
    open_case(page)
    press(page, "3")
    box = page.locator("#planes").bounding_box()
    press_to_open(page, "p", "long_name_" * 12)
    expect(page.get_by_role("button", name="Arterial")).to_have_attribute("aria-pressed", "true")
    paint(page)
    expect(page.locator("#unsaved")).to_have_text("1 unsaved edit")
    assert page.locator("#planes").bounding_box() == box
    expect(page.get_by_role("button", name="Reject and next")).to_be_in_viewport(ratio=0.99)


def test_uncertain_region_is_tinted_and_a_key_jumps_to_it(page, tmp_path):
    add_cases(tmp_path, 1)
    probability = MASK.astype(np.float32)
    probability[28:33, 8:13, 17:22] = 0.5
    nib.save(nib.Nifti1Image(probability, AFFINE), tmp_path / "out/case0_probability.nii.gz")
    open_case(page)
    press(page, "h", "j")
    expect(page.locator("#status")).to_contain_text("Unsure region 1 of 1")
    expect(page.locator("figcaption output")).to_have_text(["20 / 24", "11 / 36", "31 / 40"])
    assert find_pixels(page, VIOLET)[:2] == pytest.approx(get_axial_point(page), abs=2)
    press(page, "h")
    assert find_pixels(page, VIOLET)[2] == 0
