"""Serves an ONNX or TFLite file as docs/serving.md says, in a process that has no TensorFlow."""

import pickle
import subprocess
import sys

import numpy as np


def served(path, *episodes):
    """Plays each list of inputs from a new state. Gives a list of outputs, or the error's text."""
    command = [sys.executable, "-I", __file__, str(path)]
    result = subprocess.run(command, input=pickle.dumps(episodes), capture_output=True, timeout=99)
    assert result.returncode == 0, result.stderr.decode()
    return pickle.loads(result.stdout)


def open_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    assert session.get_modelmeta().custom_metadata_map["format_version"] == "1"
    assert {x.shape[0] for x in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    dtypes = {"tensor(float)": "float32"}
    specs = {x.name: (x.shape[1:], dtypes.get(x.type, x.type[7:-1])) for x in session.get_inputs()}
    names = [x.name.removeprefix("next_") for x in session.get_outputs()]
    return specs, lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def open_tflite(path):
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter

    with open(path, "rb") as file:
        model = schema.ModelT.InitFromPackedBuf(file.read(), 0)
    metadata = {x.name: bytes(model.buffers[x.buffer].data) for x in model.metadata}
    assert metadata[b"format_version"] == b"1"
    run = Interpreter(model_path=path).get_signature_runner()
    specs = {name: (x["shape"][1:], x["dtype"]) for name, x in run.get_input_details().items()}
    return specs, lambda inputs: run(**inputs)


def play(specs, run, episode):
    state, results = {}, []
    for inputs in episode:
        starts = inputs.pop("starts", [])
        lanes = len(next(iter(inputs.values())))
        for name, (shape, dtype) in specs.items():
            if name.startswith("state_"):
                state.setdefault(name, np.zeros((lanes, *shape), dtype))[starts] = 0
        try:
            results.append(run(inputs | state))
        except Exception as error:
            return str(error)
        state = {name: results[-1][name].copy() for name in state}
    return results


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(["tensorflow", "tf_agents", "tfa_bridge", "gymnasium"]))
    specs, run = (open_onnx if sys.argv[1].lower().endswith(".onnx") else open_tflite)(sys.argv[1])
    episodes = pickle.load(sys.stdin.buffer)
    pickle.dump([play(specs, run, episode) for episode in episodes], sys.stdout.buffer)
