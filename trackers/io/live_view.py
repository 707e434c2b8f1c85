"""A picture stream on this machine's loopback, which a browser or OpenCV can open."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import cv2
import numpy as np


class LiveView:
    """Serves the newest picture as motion JPEG. The address holds a secret, since frames may show a patient."""

    def __init__(self, quality: int = 85) -> None:
        self._quality, self._path = quality, f"/{secrets.token_urlsafe(12)}"
        self._changed = threading.Condition()
        self._image: np.ndarray | None = None
        self._closed = False
        view = self

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                if not secrets.compare_digest(self.path.encode(), view._path.encode()):
                    return self.send_error(404)
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                view._stream(self.wfile)

            def log_message(self, *args: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._path}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), name="live-view", daemon=True).start()

    def show(self, rgb: np.ndarray) -> None:
        with self._changed:
            self._image = rgb
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def _stream(self, out: Any) -> None:
        sent = None
        try:
            out.write(b"--frame\r\n")
            while True:
                with self._changed:
                    while self._image is sent and not self._closed:
                        self._changed.wait()
                    if self._closed:
                        return
                    sent = self._image
                bgr = cv2.cvtColor(sent, cv2.COLOR_RGB2BGR)
                jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, self._quality])[1].tobytes()
                out.write(
                    b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n--frame\r\n" % (len(jpeg), jpeg)
                )
        except OSError:
            return  # the viewer left
