"""`version_policy`, and several versions of a model at once."""

import shutil

import numpy as np
import served
from served import ONE_ROW
from triton_client import NOT_FOUND, Client


def save_versions(folder, policy, versions=(1, 2, 10)):
    """Each multiplies by its number."""
    for version in versions:
        served.save_scale(folder / f"{version}/model.onnx", version)
    (folder / "config.pbtxt").write_text(f"version_policy {{ {policy} }}")


def versions_of(server):
    return server.ask("/v2/models/m")[1].get("versions")


def test_each_policy_in_every_call(start, tmp_path, protocol):
    policies = {
        "all": ("all {}", ["1", "2", "10"]),
        "latest": ("latest { num_versions: 2 }", ["2", "10"]),
        "pinned": ("specific { versions: [2, 1, 7] }", ["1", "2"]),
        "unset": ("", ["10"]),
    }
    for name, (policy, _) in policies.items():
        save_versions(tmp_path / name, policy)
    server = start(tmp_path)
    client = Client(server, protocol)
    one = {"x": np.ones((1, 1), np.float32)}

    for name, (_, versions) in policies.items():
        assert client.infer(name, one).as_numpy("y") == int(versions[-1])
        assert client.get("model_metadata", name)["versions"] == versions
        for version in ("1", "2", "10"):
            assert client.triton.is_model_ready(name, version) == (version in versions)
            if version in versions:
                assert client.infer(name, one, model_version=version).as_numpy("y") == int(version)
                assert client.get("model_metadata", name, version)["versions"] == [version]
            else:
                with client.refuses(NOT_FOUND, f'served, not "{version}"'):
                    client.infer(name, one, model_version=version)

        counts = dict.fromkeys(versions, 1) | {versions[-1]: 2}
        usage = client.get("inference_statistics", name)["model_stats"]
        assert {entry["version"]: int(entry["inference_count"]) for entry in usage} == counts
        for version, count in counts.items():
            assert server.metric(f'version_requests_total{{model="{name}",version="{version}"}}') == count
        assert server.metrics().count(f'laneway_requests_total{{model="{name}"}}') == 1
        assert server.metric(f'requests_total{{model="{name}"}}') == sum(counts.values())
        assert server.metric(f'model_version{{model="{name}"}}') == int(versions[-1])

    index = client.get("model_repository_index")
    rows = [(m["name"], m["version"], m["state"]) for m in (index if client.is_http else index["models"])]
    assert rows == [(name, version, "READY") for name, (_, versions) in policies.items() for version in versions]
    config = client.get("model_config", "latest")
    assert config.get("config", config)["version_policy"] == {"latest": {"num_versions": 2}}
    assert "asks for version 7, which has no ONNX file" in server.log.read_text()


def test_polling_follows_the_policy_and_the_folders(start, tmp_path):
    folder = tmp_path / "m"
    save_versions(folder, "all {}", (1, 2))
    server = start(tmp_path, "--poll", 0.05)

    (folder / "3").mkdir()
    (folder / "3/model.onnx").write_text("not a model")
    served.save_scale(folder / "4/model.onnx", 4)
    served.wait_until(lambda: versions_of(server) == ["1", "2", "4"])
    assert server.log.read_text().count('serving version 1 of "m"') == 1
    (broken,) = (entry for entry in server.ask("/v2/repository/index", b"")[1] if entry["state"] != "READY")
    assert broken["version"] == "3"
    assert "cannot load version 3" in broken["reason"]

    for version in ("2", "3"):
        shutil.rmtree(folder / version)
    served.wait_until(lambda: versions_of(server) == ["1", "4"])
    (folder / "config.pbtxt").write_text("version_polcy {}")
    served.wait_until(lambda: "version_polcy" in server.log.read_text())
    assert versions_of(server) == ["1", "4"]
    save_versions(folder, "specific { versions: 1 }", ())
    served.wait_until(lambda: versions_of(server) == ["1"])
    assert server.infer("m", ONE_ROW)[1]["outputs"][0]["data"] == [1, 3]


def test_a_client_loads_and_unloads_every_version(start, tmp_path):
    save_versions(tmp_path / "m", "specific { versions: 5 }")
    server = start(tmp_path, "--allow-loading")
    status, answer = server.ask("/v2/repository/models/m/load", b"")
    assert status == 400
    assert "version_policy asks for 5" in answer["error"]
    save_versions(tmp_path / "m", "latest { num_versions: 2 }", ())
    assert server.ask("/v2/repository/models/m/load", b"")[0] == 200
    assert versions_of(server) == ["2", "10"]
    assert server.ask("/v2/repository/models/m/unload", b"")[0] == 200
    index = server.ask("/v2/repository/index", b"")[1]
    assert [(entry["version"], entry["state"]) for entry in index] == [("2", "UNAVAILABLE"), ("10", "UNAVAILABLE")]
