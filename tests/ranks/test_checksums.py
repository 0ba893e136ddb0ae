"""Nodes compare every byte of the tensors that they both use."""

import json
import re
import shutil
import struct
from pathlib import Path

import pytest
from blank_checkpoint import write_blank_checkpoint
from machines import Loopback, Site
from moesaic_server import CHECKPOINTS, PATIENCE

QWEN = CHECKPOINTS / "qwen3-moe-bf16"
PANGU = CHECKPOINTS / "pangu-w8a8"
SLICED = "--no-enable-expert-parallel"
MTP = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}']


@pytest.fixture
def site():
    with Site([Loopback()] * 2) as started:
        yield started


def tensors_of(folder):
    """Maps each name to the tensor's file, its entry in the header, and its range of bytes in the file."""
    found = {}
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            (size,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            found[name] = path, entry, range(*(8 + size + offset for offset in entry["data_offsets"]))
    return found


def copy_of(model, folder):
    shutil.copytree(model, folder, copy_function=shutil.copyfile).chmod(0o755)
    return folder


def flip(folder, name, index):
    path, _, places = tensors_of(folder)[name]
    with path.open("r+b") as file:
        file.seek(places[index])
        (byte,) = file.read(1)
        file.seek(places[index])
        file.write(bytes([byte ^ 1]))


def check_refused(head, node, name):
    assert node.process.wait(PATIENCE) == 1
    words = f"tensor {name} differs between the head at 127.0.0.1 (data-parallel rank 0) and the node at"
    (line,) = (line for line in node.log().splitlines() if words in line)
    assert "(data-parallel rank 1)" in line
    head.wait_for_log(words)


def blank(folder, intermediate):
    folder.mkdir()
    return write_blank_checkpoint(folder, intermediate)


def test_one_flipped_bit_is_refused_by_tensor_until_a_sound_copy_comes(site, tmp_path):
    head = site.start(0, blank(tmp_path / "head", 64), SLICED)
    copy = blank(tmp_path / "node", 64)
    for name, index in [
        ("model.embed_tokens.weight", 3_000_000),
        ("lm_head.weight", -2),
        ("model.layers.1.input_layernorm.weight", 0),
        ("model.layers.1.mlp.experts.1.down_proj.weight", -1),
    ]:
        flip(copy, name, index)
        check_refused(head, site.start(1, copy, SLICED), name)
        flip(copy, name, index)
    site.start(1, copy, SLICED).wait_until_ready()


@pytest.mark.parametrize("by_rename", [False, True])
def test_a_file_that_changes_after_it_was_hashed_stops_start_up(site, tmp_path, by_rename):
    model, damaged = copy_of(QWEN, tmp_path / "head"), copy_of(QWEN, tmp_path / "damaged")
    flip(damaged, "lm_head.weight", 0)
    head = site.start(0, model, SLICED)
    check_refused(head, site.start(1, damaged, SLICED), "lm_head.weight")  # So the head has its checksums.
    (shutil.move if by_rename else shutil.copyfile)(
        damaged / "model.safetensors", model / "model.safetensors"
    )
    site.start(1, QWEN, SLICED)
    assert head.process.wait(PATIENCE) == 1
    assert "model.safetensors: the file changed after it was hashed" in head.log()


def test_a_node_does_not_read_the_whole_experts_of_another(site, tmp_path):
    model = blank(tmp_path / "model", 512)
    sizes = {name: len(places) for name, (*_, places) in tensors_of(model).items()}
    experts = sum(size for name, size in sizes.items() if ".experts." in name)
    others = sum(sizes.values()) - experts
    node = site.serve(model)[1]
    bytes_read = int(re.findall(r"rchar: (\d+)", Path(f"/proc/{node.process.pid}/io").read_text())[0])
    # The other tensors are read to be hashed and again to be loaded.
    assert others < bytes_read < 2 * others + 0.6 * experts


def test_a_draft_layer_is_compared_only_if_it_is_used(site):
    def hashed(*flags):
        head = site.start(0, PANGU, *flags)
        head.wait_for_log("tensors (")
        head.stop()
        return int(re.findall(r"Hashing the (\d+) tensors", head.log())[0])

    layers = json.loads((PANGU / "config.json").read_bytes())["num_hidden_layers"]
    names = tensors_of(PANGU)
    assert hashed(SLICED, *MTP) == len(names)
    assert hashed(SLICED) == sum(f"layers.{layers}." not in name for name in names) < len(names)


def test_a_checkpoint_with_other_experts_is_known_by_its_samples(site, tmp_path):
    name = "model.layers.0.mlp.experts.0.up_proj.weight"
    flip(copy := copy_of(QWEN, tmp_path / "copy"), name, 0)
    check_refused(site.start(0, QWEN), site.start(1, copy), name)


def test_two_nodes_are_compared_under_a_head_that_only_routes(tmp_path):
    name = "model.embed_tokens.weight"
    flip(copy := copy_of(QWEN, tmp_path / "copy"), name, 0)
    with Site([Loopback()] * 3) as site:
        head = site.start(0, QWEN, "-dp", 2, "-dpl", 0)
        site.start(1, QWEN, "-dp", 2, "-dpr", 0).wait_for_log("Joined the head")
        node = site.start(2, copy, "-dp", 2, "-dpr", 1)
        assert node.process.wait(PATIENCE) == 1
        head.wait_for_log(f"tensor {name} differs between the node at 127.0.0.1 (data-parallel rank 0) and")


def test_equal_tensors_in_other_files_join(site, tmp_path):
    copy = copy_of(QWEN, tmp_path / "copy")
    (copy / "model.safetensors").unlink()
    tensors = sorted(tensors_of(QWEN).items(), reverse=True)
    homes = {}
    for number in range(3):
        header, data = {}, b""
        for name, (path, entry, places) in tensors[number::3]:
            header[name] = entry | {"data_offsets": [len(data), len(data) + len(places)]}
            data += path.read_bytes()[places.start : places.stop]
        text = json.dumps(header).encode()
        file = f"model-0000{number + 1}-of-00003.safetensors"
        (copy / file).write_bytes(struct.pack("<Q", len(text)) + text + data)
        homes |= dict.fromkeys(header, file)
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for node in [site.start(0, QWEN, SLICED), site.start(1, copy, SLICED, "--threads", 2)]:
        node.wait_until_ready()
