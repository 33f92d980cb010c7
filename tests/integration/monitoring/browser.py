"""Headless Chromium, driven by the DevTools protocol over a socket pair."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import socket

from harness import Process, wait_until
from harness.waiting import DEADLINE_S

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    """One tab."""

    def __init__(self, directory):
        self.link, far = socket.socketpair()
        self.link.settimeout(DEADLINE_S)
        self.unread, self.events, self.ids, self.session = b"", [], itertools.count(1), {}
        with far:  # Chromium reads descriptor 3 and writes 4
            shell = ("bash", "-c", f'exec "$@" 3<&{far.fileno()} 4>&{far.fileno()}', "bash")
            argv = (*shell, PROGRAM, *FLAGS, f"--user-data-dir={directory / 'profile'}")
            self.process = Process(
                argv, directory / "chromium.log", pass_fds=[far.fileno()], start_new_session=True
            )

    def __enter__(self):
        with contextlib.ExitStack() as unless_started:
            unless_started.push(self)
            tab = self.call("Target.createTarget", url="about:blank")
            self.session = self.call("Target.attachToTarget", flatten=True, **tab)
            for domain in ("Runtime", "Log", "Network"):
                self.call(f"{domain}.enable")
            unless_started.pop_all()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # the group of its own that it leads
        self.process.wait()
        self.link.close()

    def receive(self):
        while b"\0" not in self.unread:
            more = self.link.recv(1 << 20)
            assert more, f"Chromium has gone:\n{self.process.output()}"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.link.sendall(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]

    def open(self, url):
        assert "errorText" not in self.call("Page.navigate", url=url)

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that can be seen."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter((e) => e.checkVisibility()).map((e) => e.innerText ?? '')"
        )

    def wait_for(self, selector, *parts):
        def shown():
            return any(all(part in text for part in parts) for text in self.texts(selector))

        try:
            wait_until(shown, f"{parts} in {selector}")
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.texts('body')} {self.problems()}") from None

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, text):
        self.call("Input.insertText", text=text)

    def emulate(self, width, scheme="light"):
        size = {"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def screenshot(self):
        """A PNG of the whole page."""
        clip = self.call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def problems(self):
        """Exceptions, and whatever the browser has complained of but failed requests."""
        entries = (event["entry"] for event in self.heard("Log.entryAdded"))
        return self.heard("Runtime.exceptionThrown") + [
            entry for entry in entries if entry["level"] == "error" and entry["source"] != "network"
        ]

    def requested_urls(self):
        return {event["request"]["url"] for event in self.heard("Network.requestWillBeSent")}
