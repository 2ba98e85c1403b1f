"""Send folders to a new Orthanc over DICOMweb, and print what it then holds: archive.py SCRATCH STUDY FOLDER...

Orthanc listens on every interface, so this must run in a network namespace of its own.
"""

import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pydicom
import requests
from dicomweb_client import DICOMwebClient

URL = "http://127.0.0.1:8042"


def fingerprint(instance):
    bulk = (
        instance.AnnotationGroupSequence[0].PointCoordinatesData if instance.Modality == "ANN" else instance.PixelData
    )
    return hashlib.sha256(bulk).hexdigest()


def wait_for(session):
    for _ in range(300):
        try:
            return session.get(f"{URL}/system", timeout=10).raise_for_status()
        except requests.ConnectionError:
            time.sleep(0.1)
    raise TimeoutError("Orthanc did not start")


def holdings(client, study):
    """The modality of each of the study's series, and the fingerprint of each of its instances as retrieved."""
    found = {}
    for series in map(pydicom.Dataset.from_json, client.search_for_series(study)):
        listed = map(pydicom.Dataset.from_json, client.search_for_instances(study, series.SeriesInstanceUID))
        uids = [instance.SOPInstanceUID for instance in listed]
        retrieved = {uid: fingerprint(client.retrieve_instance(study, series.SeriesInstanceUID, uid)) for uid in uids}
        found[series.SeriesInstanceUID] = [series.Modality, retrieved]
    return found


def main(scratch, study, *folders):
    if subprocess.run(["ip", "-brief", "link", "show", "up"], capture_output=True, check=True).stdout.strip():
        sys.exit("run this under `unshare --net`")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    settings = {
        "StorageDirectory": scratch,
        "DicomServerEnabled": False,
        "RemoteAccessAllowed": False,
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        "DicomWeb": {"Enable": True, "Root": "/dicom-web/"},
    }
    (configuration := Path(scratch, "orthanc.json")).write_text(json.dumps(settings))
    session = requests.Session()
    session.trust_env = False  # no proxy
    with subprocess.Popen(["/usr/sbin/Orthanc", configuration], stdout=sys.stderr) as server:
        try:
            wait_for(session)
            client = DICOMwebClient(f"{URL}/dicom-web", session)
            for file in (file for folder in folders for file in Path(folder).rglob("*.dcm")):
                answer = client.store_instances([pydicom.dcmread(file)])
                assert not answer.get("FailedSOPSequence"), answer
            studies = [pydicom.Dataset.from_json(one).StudyInstanceUID for one in client.search_for_studies()]
            print(json.dumps({"studies": studies, "series": holdings(client, study)}))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
