"""A name node and a data node that speak Hadoop's WebHDFS REST API, over a local folder."""

import errno
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@contextmanager
def serving(folder):
    """Gives the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.namespace = folder, threading.Lock()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        self.given = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        operation = self.given["op"].lower()
        if operation in ("open", "create") and "datanode" not in self.given:
            here = f"http://127.0.0.1:{self.server.server_port}{self.path}"
            return self.answer(307, b"", Location=f"{here}&datanode=true")
        try:
            with self.server.namespace:
                path = self.local(unquote(url.path).removeprefix("/webhdfs/v1"))
                result = getattr(self, f"{self.command.lower()}_{operation}")(path)
        except (FileNotFoundError, NotADirectoryError):
            return self.refuse(404, "FileNotFoundException", "File does not exist")
        except OSError as error:
            full = error.errno == errno.ENOTEMPTY
            return self.refuse(
                403, "PathIsNotEmptyDirectoryException" if full else "IOException", error
            )
        return self.answer(201 if operation == "create" else 200, result)

    do_GET = do_PUT = do_DELETE = serve

    def get_getfilestatus(self, path):
        return {"FileStatus": _status(path, "")}

    def get_liststatus(self, path):
        if path.is_file():
            return {"FileStatuses": {"FileStatus": [_status(path, "")]}}
        listed = [_status(each, each.name) for each in sorted(path.iterdir())]
        return {"FileStatuses": {"FileStatus": listed}}

    def get_open(self, path):
        with path.open("rb") as stream:
            stream.seek(int(self.given.get("offset", 0)))
            return stream.read(int(self.given.get("length", -1)))

    def put_create(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb" if self.given.get("overwrite", "").lower() == "true" else "xb") as file:
            file.write(self.body)
        return b""

    def put_mkdirs(self, path):
        path.mkdir(parents=True, exist_ok=True)
        return {"boolean": True}

    def put_rename(self, path):
        target = self.local(self.given["destination"])
        if self.given.get("renameoptions") == "OVERWRITE":
            path.replace(target)
            return b""
        if possible := path.exists() and target.parent.is_dir() and not target.exists():
            path.rename(target)
        return {"boolean": possible}

    def delete_delete(self, path):
        if not path.exists():
            return {"boolean": False}
        if path.is_file():
            path.unlink()
        elif self.given.get("recursive", "").lower() == "true":
            shutil.rmtree(path)
        else:
            path.rmdir()
        return {"boolean": True}

    def local(self, path):
        if ".." in path.split("/"):
            raise OSError("Invalid path name")
        return self.server.folder / path.lstrip("/")

    def refuse(self, code, exception, message):
        self.answer(code, {"RemoteException": {"exception": exception, "message": str(message)}})

    def answer(self, code, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _status(path, name):
    found, is_folder = path.stat(), path.is_dir()
    return {
        "pathSuffix": name,
        "type": "DIRECTORY" if is_folder else "FILE",
        "length": 0 if is_folder else found.st_size,
        "modificationTime": found.st_mtime_ns // 10**6,
    }
