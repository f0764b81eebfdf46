"""Changed copies of the probe adapter."""

import json
import struct
from pathlib import Path

PROBE_MODEL = "tests/parity/probe-model"
PROBE_ADAPTER = Path("tests/parity/probe-adapter")
DECODER = "base_model.model.model.decoder."


def probe_tensors():
    """Each name's shape, and its bytes in float32."""
    file = (PROBE_ADAPTER / "adapter_model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", file)
    header, data = json.loads(file[8 : 8 + length]), file[8 + length :]
    del header["__metadata__"]
    return {name: (entry["shape"], data[slice(*entry["data_offsets"])]) for name, entry in header.items()}


def zeros(rows, columns):
    return [rows, columns], bytes(4 * rows * columns)


def write_adapter(folder, tensors=None, **settings):
    header, data = {}, b""
    for name, (shape, values) in (probe_tensors() if tensors is None else tensors).items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    config = json.loads((PROBE_ADAPTER / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    return folder


def write_part(folder, word):
    """With only the tensors that have `word` in their names."""
    return write_adapter(folder, {name: tensor for name, tensor in probe_tensors().items() if word in name})
