import hashlib
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants

import pts
from pts.runners.job_settings import FitSettings
from pts.runners.lens import fitting
from pts.runners.lens.files import load_lens
from pts.runners.lens.jacobian import text_jacobians
from pts.runners.lens.readout import Lens
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import load_model
from pts.runners.observer import Observer
from pts.runners.settings import LensSettings
from pts.runners.workers.interface import Workers
from tests import toys

RNG = random.Random(0)
TEXTS = [[RNG.randrange(2, 64) for _ in range(length)] for length in (18, 21, 24)]
LINES = [" ".join(f"w{token}" for token in text) for text in TEXTS]


def brute_force(model, ids, layer):
    """The whole [u, out, t, in] Jacobian, reduced by the formula as it is written."""
    blocks, ids, seen = Anatomy(model)._blocks, torch.tensor([ids]), {}

    def hidden(output):
        return output if isinstance(output, torch.Tensor) else output[0]

    def last_output(shift):
        def move(_, __, output):
            moved = hidden(output) + shift
            return moved if isinstance(output, torch.Tensor) else (moved, *output[1:])

        with (
            blocks[layer].register_forward_hook(move),
            blocks[-1].register_forward_hook(lambda _, __, out: seen.update(last=hidden(out))),
        ):
            model.module(ids, use_cache=False)
        return seen["last"][0, 16:]

    whole = torch.autograd.functional.jacobian(last_output, torch.zeros(ids.shape[1], 32))
    valid = range(16, ids.shape[1] - 1)
    return sum(whole[u - 16, :, t] for t in valid for u in valid if u >= t) / len(valid)


@pytest.fixture
def fit(cli):
    toys.save(toys.random_model("llama"), "model")
    Path("texts.txt").write_text("\n".join(["w2 w3", "", *LINES]))
    flags = ["--model", "model", "--calibration-file", "texts.txt", "--workspace-layers", 0, 2]
    return lambda folder="lens", *more: cli("fit-jlens", *flags, "--output-path", folder, *more)


def lens_of(path, model=None, **settings):
    settings = LensSettings(**{"readout_method": "jlens"} | settings, jlens_path=str(path))
    return Lens(model or toys.random_model("llama"), settings)


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_the_jacobian_equals_a_brute_force_one(architecture):
    model, ids = toys.random_model(architecture), TEXTS[1][:19]
    (actual,) = text_jacobians(Anatomy(model), torch.tensor(ids), [1], batch_size=7)
    expected = brute_force(model, ids, 1)
    assert torch.allclose(actual, expected, atol=1e-4)
    assert not torch.allclose(actual, actual.T, atol=1e-2)


def test_a_fit_is_the_mean_over_long_enough_texts_at_any_batch_size(fit):
    model = toys.random_model("llama")
    expected = {n: sum(brute_force(model, ids, n) for ids in TEXTS) / 3 for n in (0, 2)}
    for size in (1, 5, 32, 100):
        assert "3 of 4 texts" in fit(f"lens{size}", "--basis-chunk", size).err
        with np.load(f"lens{size}/jlens.npz") as arrays:
            assert sorted(arrays) == ["layer_0", "layer_2"]
            for layer, matrix in expected.items():
                assert arrays[f"layer_{layer}"].dtype == np.float32
                assert np.abs(arrays[f"layer_{layer}"] - matrix.numpy()).max() < 1e-4
    config = json.loads(Path("lens1/config.json").read_text())
    assert [config[k] for k in ("d_model", "num_layers", "layers", "num_sequences")] == [
        32,
        4,
        [0, 2],
        3,
    ]


def test_an_interrupted_fit_equals_a_whole_one(fit, monkeypatch):
    fit("whole")
    calls = []

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return text_jacobians(*arguments, **options)

    monkeypatch.setattr(fitting, "text_jacobians", interrupted)
    assert fit().code == 130
    with pytest.raises(pts.PtsError, match="is its fit done"):
        load_lens("lens")
    assert "another fit" in fit("lens", "--num-sequences", 2).error
    assert "Resuming" in fit().err
    assert "nothing to add" in fit().err
    assert len(calls) == 4
    assert load_lens("lens").hash == load_lens("whole").hash
    assert sorted(path.name for path in Path("lens").iterdir()) == ["config.json", "jlens.npz"]
    assert "another --output-path" in fit("model").error


def test_a_model_in_train_mode_is_refused():
    model = toys.new_random_model("gpt2")
    model.module.train()
    with pytest.raises(pts.PtsError, match="train mode"):
        pool = Workers(model)
        fitting.fit_sequences(pool, TEXTS, FitSettings(), Path("lens"), Observer(), source="")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "t.jsonl",
            "\n".join(json.dumps({"id": 1, "Text": line}) for line in ["w2 w3", " ", *LINES]),
        ),
        ("t.csv", "\n".join(["My texts", "id;question", *(f"1;{x}" for x in ["w2 w3", *LINES])])),
        ("t.TXT", "\ufeff" + "\r\n\r\n".join(["w2 w3", *LINES])),
    ],
)
def test_other_files_give_the_same_lens(fit, name, content):
    Path(name).write_text(content, newline="")
    assert fit().code == fit("other", "--calibration-file", name).code == 0
    assert load_lens("lens").hash == load_lens("other").hash


def test_each_method_is_its_formula(fit):
    fit()
    module, matrix = toys.random_model("llama").module, load_lens("lens").matrices[2]
    state, head = torch.randn(1, 3, 32), module.lm_head.weight
    probs = module.lm_head(module.model.norm(state[0] @ matrix.T)).softmax(-1)
    assert torch.allclose(lens_of("lens").scores(state, [2])[0], probs, atol=1e-5)
    cosines = torch.cosine_similarity(state[0][:, None], (head @ matrix)[None], dim=-1)
    by_cosine = lens_of("lens", readout_method="jlens_cosine")
    assert torch.allclose(by_cosine.scores(state, [2])[0], cosines, atol=1e-5)
    for lens, row in ((by_cosine, head[9]), (lens_of("lens"), head[9] * module.model.norm.weight)):
        assert torch.allclose(lens.direction(2, 9), row @ matrix / (row @ matrix).norm(), atol=1e-5)


def test_a_lens_serves_its_model_in_any_precision_and_no_other(fit):
    fit()
    for dtype in ("fp32", "bf16", "fp16"):
        lens = lens_of("lens/jlens.npz", load_model("model", dtype=dtype))
        assert lens.identity["jlens_verified"] and lens.caveat is None
    other = toys.new_random_model("llama")
    other.module.model.norm.variance_epsilon = 1e3
    with pytest.raises(pts.PtsError, match="other logits"):
        lens_of("lens", other)
    other.module.model.layers[1].mlp.up_proj.weight.data[3, 4] += 1e-4
    with pytest.raises(pts.PtsError, match=r"fitted to model.*weights differ"):
        lens_of("lens", other)
    with pytest.raises(pts.PtsError, match=r"no layer 1.*among 0, 2"):
        lens_of("lens", workspace_layers=(1,))


def save_reference(folder, width=32, layers=(0, 1, 2)):
    Path(folder).mkdir(parents=True)
    matrices = {layer: torch.eye(width).half() for layer in layers}
    saved = {"J": matrices, "n_prompts": 9, "source_layers": list(layers), "d_model": width}
    torch.save(saved, f"{folder}/lens.pt")
    Path(folder, "config.yaml").write_text("hf_model_name: org/other")
    return f"{folder}/lens.pt"


def test_a_reference_file_is_unverified_and_an_identity_is_the_logit_lens(cli, sql, markov_flags):
    flags = [*markov_flags, "--granularity", "latent", "--max-generations", 1]
    cli("run", *flags)
    result = cli("run", *flags, "--readout-method", "jlens", "--jlens-path", save_reference("a"))
    assert "unverified" in result.err and "org/other" in result.err
    plain, fitted = sql(
        """select list((query, position, layer, label, round(readout_score, 5))
            order by query, position, label) as rows
        from latent_metatokens group by readout_method order by readout_method"""
    )
    assert plain == fitted
    assert sql("select settings ->> 'jlens_verified' as v from runs order by run_number") == [
        {"v": None},
        {"v": "false"},
    ]
    by_cosine = ["--readout-method", "jlens_cosine", "--jlens-path", "a/lens.pt"]
    assert cli("run", *flags, *by_cosine, "--min-readout-score", 0).code == 0


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_bad_lenses_are_refused_by_name(cli):
    torch.save({"J": Payload()}, "code.pt")
    torch.save({"J": {0: torch.full((32, 32), torch.nan)}}, "nan.pt")
    for path, message in {
        "code.pt": "plain tensors",
        "nan.pt": "finite",
        "absent": "no such file",
        "hf://org": "hub path",
        save_reference("narrow", width=16): "width is 32",
        save_reference("deep", layers=(2, 7)): "number of blocks",
    }.items():
        with pytest.raises(pts.PtsError, match=message):
            lens_of(path)
    assert not Path("ran").exists()
    assert "needs jlens_path" in cli("run", "--readout-method", "jlens").error
    assert "needs readout_method" in cli("run", "--jlens-path", "nan.pt").error


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = Path(
            self.server.root, self.path.removeprefix("/org/repo/resolve/").partition("/")[2]
        )
        self.content = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if self.content else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("Content-Length", str(len(self.content)))
        etag = hashlib.sha256(self.content).hexdigest()
        self.send_header(*("ETag", etag) if self.content else ("X-Error-Code", "EntryNotFound"))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *arguments):
        pass


def test_hub_paths(fit, monkeypatch, tmp_path):
    fit()
    save_reference("sub/dir")
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        server.root = tmp_path
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        try:
            assert load_lens("hf://org/repo/sub/dir/lens.pt").config.model_id == "org/other"
            assert lens_of("hf://org/repo@v1/lens").identity == lens_of("lens").identity
            with pytest.raises(pts.PtsError, match="404"):
                load_lens("hf://org/repo/absent.pt")
        finally:
            server.shutdown()
