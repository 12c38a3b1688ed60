"""Manifests of volumes, claims and drivers."""

from tests.builders import ZONE, manifest, requirement

DRIVER = "disk.example.com"
STORAGE = "storage.k8s.io/v1"


def storage_class(name="disks", provisioner=DRIVER, zones=()):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    body = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest(STORAGE, "StorageClass", name, allowedTopologies=allowed, **body)


def local_class():
    return storage_class(provisioner="kubernetes.io/no-provisioner")


def claim_spec(size="1Gi", **spec):
    asked = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"storageClassName": "disks"} | asked | spec


def claim(name, size="1Gi", annotations=None, **spec):
    return manifest(
        "v1", "PersistentVolumeClaim", name, annotations=annotations, spec=claim_spec(size, **spec)
    )


def volume(name, zone, size="1Gi", **spec):
    terms = [{"matchExpressions": [requirement(ZONE, "In", zone)]}]
    usual = {
        "storageClassName": "disks",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    return manifest("v1", "PersistentVolume", name, spec=usual | spec)


def attach_limit(node, count):
    drivers = [{"name": DRIVER, "nodeID": node, "allocatable": {"count": count}}]
    return manifest(STORAGE, "CSINode", node, spec={"drivers": drivers})


def mounts(*claims):
    """Keyword arguments for `pod`."""
    return {"volumes": [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]}
