"""What a user does on the page."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
MARKUP = "<img src=x onerror=alert(1)>"


def press(place, name):
    place.get_by_role("button", name=name).click()


def visit(page, name):
    page.get_by_role("link", name=name).click()


def choose(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label("Model file").set_input_files(file)


def drop(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def tab_to(page, control):
    """Every stop on the way must show that it has the focus."""
    expect(control).to_be_attached()
    for _ in range(40):
        if control.evaluate("control => control === document.activeElement"):
            return
        page.keyboard.press("Tab")
        assert page.evaluate("""() => {
            const focused = document.activeElement;
            const { outlineStyle } = getComputedStyle(focused.closest(".drop") ?? focused);
            return focused.matches("body, iframe") || outlineStyle !== "none";
        }""")
    raise AssertionError(f"Tab never reaches {control}")


def expect_status(page, status):
    expect(page.locator("#job-facts .status")).to_have_text(status)


def shown_job(page, api):
    return api.get(f"/v1/jobs/{page.url.rpartition('/')[2]}").raise_for_status().json()


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
