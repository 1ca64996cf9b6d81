"""Serve the zoo's zip from a real MONAI Label server on loopback, and compare its answers with the command's.

    python scripts/monai_label.py dist/pet_denoising_v*.zip SCAN --environment label-env

The environment is made if it is missing, which takes several gigabytes. docs/distribution.md has the same steps.
"""

import argparse
import http.client
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode

import nibabel
import numpy as np

from petdenoise.evidence.report import write_report
from petdenoise.jobs.batch import denoise_path
from petdenoise.scans import read_labels, read_scan, write_scan
from petdenoise.scans.formats.names import REPORT_NAME, companion

LOOPBACK = "127.0.0.1"
TOLERANCE = 0.005
# What the plug-in of 3D Slicer asks for. That of OHIF differs in the type alone.
AS_SLICER = {"result_dtype": "uint8", "result_extension": ".nrrd"}


def make_environment(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin" / "pip", "install"]
    subprocess.run([*pip, "-r", Path(__file__).with_name("monai_label_requirements.txt")], check=True)
    subprocess.run([*pip, "--no-deps", "monailabel==0.8.5"], check=True)


def ask(port: int, path: str, params: dict[str, str] | None = None) -> bytes:
    with closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
        if params is None:
            connection.request("GET", path)
        else:
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            connection.request("POST", path, urlencode({"params": json.dumps(params)}), form)
        answer = connection.getresponse()
        if answer.status != 200:
            raise RuntimeError(f"{path} gave {answer.status}: {answer.read()!r}")
        return answer.read()


def wait_until_up(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with suppress(ConnectionError):
            ask(port, "/info/")
            return
        time.sleep(1)
    raise RuntimeError("the server has stopped")


def agrees(served_file: Path, expected_file: Path) -> bool:
    served, expected = nibabel.load(served_file), nibabel.load(expected_file)
    difference = np.abs(served.get_fdata() - expected.get_fdata()).max() / expected.get_fdata().max()
    shift = np.abs(served.affine - expected.affine).max()
    print(f"  {served.get_data_dtype()}; values within {difference:.1e} of the maximum; affine within {shift:.1e} mm")
    return bool(served.get_data_dtype() == np.float32 and difference < TOLERANCE and shift < 1e-3)


def marks_the_foci(served_file: Path, report: Path) -> bool:
    supports = read_scan(report / "support.nii.gz", pet_only=False)
    served, expected = read_labels(served_file, onto=supports), supports.voxels > 0
    print(f"  labels {np.unique(served)}; {served.sum()} voxels against the command's {expected.sum()}")
    return bool(np.count_nonzero(served != expected) <= 0.1 * expected.sum())


def check(bundle: Path, scan: Path, environment: Path, folder: Path) -> bool:
    app, image, expected = folder / "app", folder / "studies" / "scan.nii.gz", folder / "expected.nii.gz"
    shutil.copytree(environment / "monailabel" / "sample-apps" / "monaibundle", app)
    shutil.unpack_archive(bundle, app / "model")
    (unpacked,) = (app / "model").iterdir()
    write_scan(read_scan(scan), image)
    (outcome,) = denoise_path(image, expected, model=unpacked, report=write_report).outcomes

    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    options = (
        f"start_server --app app --studies studies --host {LOOPBACK} --port {port} --conf models {unpacked.name} "
        "--conf zoo_source ngc --conf sam2 false --conf skip_trainers true"
    )
    command = [environment / "bin" / "python", "-m", "monailabel.main", *options.split()]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_until_up(server, port)
        infer = f"/infer/{unpacked.name}?image=scan&output="
        (folder / "served.nii.gz").write_bytes(ask(port, infer + "image", {}))
        (folder / "served.nrrd").write_bytes(ask(port, infer + "image", AS_SLICER))
        answer = json.loads(ask(port, infer + "json", {}))
        print({key: answer[key] for key in ("out_of_range", "foci", "label_names")})
        verdicts = [
            agrees(folder / "served.nii.gz", expected),
            marks_the_foci(folder / "served.nrrd", companion(expected, REPORT_NAME)),
            answer["out_of_range"] == outcome.out_of_range,
        ]
        return all(verdicts)
    except RuntimeError as error:
        raise SystemExit(f"{(folder / 'log').read_text()}\n{error}") from error
    finally:
        server.terminate()
        server.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path, help="the zip that pack_bundle.py built")
    parser.add_argument("scan", type=Path, help="a static PET scan")
    parser.add_argument("--environment", type=Path, required=True, metavar="DIR")
    arguments = parser.parse_args()
    if not arguments.environment.exists():
        make_environment(arguments.environment)
    with tempfile.TemporaryDirectory() as folder:
        return 0 if check(arguments.bundle, arguments.scan, arguments.environment.resolve(), Path(folder)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
