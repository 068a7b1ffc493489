"""Terse objects for live tests."""

import base64
import json


def node(name, cpu=4, labels=None, **spec):
    room = {"cpu": str(cpu), "memory": "64Gi", "pods": "5000"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room},
    }


def pod(name, cpu=1, labels=None, **spec):
    container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": str(cpu)}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels or {}},
        "spec": {"containers": [container], **spec},
    }


def pods(count, prefix="pod", **fields):
    return [pod(f"{prefix}-{index}", **fields) for index in range(count)]


def priority_class(name, value):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def write_kubeconfig(path, server, authority, user):
    cluster = {"server": server, "certificate-authority-data": encoded(authority)}
    path.write_text(json.dumps({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }))  # fmt: skip
    return path


def encoded(data):
    return base64.b64encode(data).decode()
