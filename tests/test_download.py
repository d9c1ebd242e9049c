"""`data get` against a local server, with small archives in the official shapes."""

import dataclasses
import io
import json
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError, WorkError
from protosweep.data import catalog, get
from protosweep.data.archives import unpack
from protosweep.system.files import file_digest
from tests import support
from tests.test_data import ROWS


@pytest.fixture
def server(monkeypatch):
    for folder, images in [
        ("splits/ut-zap50k", "zappos/ut-zap50k-images/Brand Inc./{1}"),
        ("splits/mit-states", "mit/release_dataset/images/{0}/{1}"),
        ("cgqa/cgqa", "cgqa/cgqa/images/{0}/{1}"),
    ]:
        for number, row in enumerate(support.standard_layout(Path(folder), ROWS)):
            support.picture(images.format(*row["image"].replace("_", " ").split("/")), number)
    rows = [
        [support.picture(f"euro/2750/{name}/{n}.jpg", 2 * label + n).as_posix()[10:], label, name]
        for label, name in enumerate(["AnnualCrop", "River"])
        for n in (0, 1)
    ]
    support.write(f"www/{get.EUROSAT_SPLIT}", json.dumps({"val": rows[::2], "test": rows[1::2]}))
    shutil.make_archive("www/compositional_split_natural", "gztar", "splits")
    for name, folder in {
        "ut-zap50k-images": "zappos",
        "release_dataset": "mit",
        "cgqa": "cgqa",
        "EuroSAT": "euro",
    }.items():
        shutil.make_archive(f"www/{name}", "zip", folder)
    for name, parts in get.PARTS.items():
        monkeypatch.setitem(
            get.PARTS,
            name,
            [dataclasses.replace(part, checksum=f"sha256:{file_digest(Path('www', part.name))}") for part in parts],
        )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, fault = Path("www", self.path[1:]).read_bytes(), site.faults.pop() if site.faults else None
            content = {"page": b"\n<!DOCTYPE html><p>Moved", "other": content + b"!"}.get(fault, content)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            site.starts.append(start)
            self.send_response(404 if fault == "gone" else 206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : 1000 if fault == "half" else None])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.faults, site.starts, site.url = [], [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield site
        site.shutdown()


@pytest.mark.parametrize("name", catalog.DOWNLOADABLE)
def test_each_benchmark_is_laid_out_and_its_counts_are_checked(server, name, home, capsys):
    with pytest.raises(WorkError, match=f"this is not the published {name}"):
        protosweep.data_get(name, mirror=server.url)
    assert not list((home / "data").iterdir())
    root, findings = protosweep.data_get(name, mirror=server.url, any_size=True)
    assert (root, findings.errors, len(server.starts)) == (home / "data" / name, [], len(get.PARTS[name]))
    assert protosweep.data_check(root).counts["test"] in (2, 3)
    assert get.TERMS[name] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "message"),
    [("half", "run again to go on"), ("page", "a web page"), ("gone", "answered 404"), ("other", "has the sha256")],
)
def test_a_bad_download_is_named_and_a_rerun_goes_on(server, fault, message):
    server.faults.append(fault)
    with pytest.raises(WorkError, match=message):
        protosweep.data_get("cgqa", mirror=server.url, any_size=True)
    protosweep.data_get("cgqa", mirror=server.url, any_size=True)
    assert server.starts == [0, 1000 * (fault == "half")]


def test_local_archives_stand_in_for_downloads(server):
    archives = ["www/compositional_split_natural.tar.gz", shutil.copy("www/release_dataset.zip", "renamed.zip")]
    protosweep.data_get("mit-states", to="here", archives=archives, mirror=server.url, any_size=True)
    assert not server.starts and not protosweep.data_check("here").errors


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{tmp}/out", "..\\out", "C:/out", "link"])
def test_nothing_is_unpacked_outside_its_folder(name, tmp_path):
    member = tarfile.TarInfo(name.format(tmp=tmp_path))
    if name == "link":
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open("bad.tar", "w") as tarred, zipfile.ZipFile("bad.zip", "w") as zipped:
        tarred.addfile(member, io.BytesIO())
        zipped.writestr("../out" if name == "link" else member.name, "")
    for archive in ("bad.tar", "bad.zip"):
        with pytest.raises(InputError, match="not a plain file inside its folder"):
            unpack(Path(archive), tmp_path / "inside")
    assert not (tmp_path / "out").exists() and not list((tmp_path / "inside").iterdir())
