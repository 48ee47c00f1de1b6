"""The status page as its reader sees it, in a real browser."""

from selenium.webdriver.common.by import By

from tests.support.world import wait_for


class StatusPage:
    def __init__(self, browser):
        self.browser = browser

    def open(self, url):
        self.browser.get(url)
        wait_for(lambda: not self.texts("#loading"))

    def refresh(self):
        """As when the reader comes back to the tab."""
        self.browser.execute_script("document.dispatchEvent(new Event('visibilitychange'))")

    def find(self, selector):
        return wait_for(lambda: self.browser.find_elements(By.CSS_SELECTOR, selector))[0]

    def each(self, selector, expression):
        """The expression's value for each visible `node`. In one step, since a refresh may replace them."""
        nodes = "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
        return self.browser.execute_script(f"return {nodes}.map((node) => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "node.innerText")

    def rows(self, table):
        return self.each(f"{table} tbody tr", "[...node.cells].map((cell) => cell.textContent)")

    def facts(self):
        return dict(self.each("#facts > div", "[node.firstChild.innerText, node.children[1].innerText]"))

    def codes(self):
        return self.texts("#cases tbody th")

    def shows(self, selector, part):
        """Waits for it, and returns the whole text."""
        return wait_for(lambda: next((text for text in self.texts(selector) if part in text), None), 30)

    def complaints(self):
        """Script errors, failed requests and breaches of the content policy, since the last call."""
        return [entry["message"] for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"]

    def health(self):
        """The label and the headline, after checking that the tab's title and the colours agree with them."""
        title, (label,), (headline,) = self.browser.title, self.texts("#health"), self.texts("#headline h2")
        assert title.startswith(f"{label}: {headline} · ")
        colour = self.each("#headline h2", "getComputedStyle(node).color")
        assert self.each("#health > *", "getComputedStyle(node).backgroundColor") == colour
        return label, headline

    def is_in_sight(self, selector):
        """Whether the first that matches is on the screen, with nothing over it."""
        on_top = "(box) => document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)"
        return self.each(selector, f"node.contains(({on_top})(node.getClientRects()[0]))")[0]
