"""`make llama`: token searches through a real llama-server, checked against the local model.

Its one argument is the program, which runs with its default flags and then with a draft model.
The model and its draft are both SmolLM2, written to GGUF in float32.
"""

import json
import math
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf

import pts
from pts.cli import main
from pts.runners.backend import Prefix, Request
from pts.runners.backends.local.distribution import next_tokens
from pts.runners.backends.openai import OpenAi
from pts.runners.models.loading import load_model
from pts.runners.observer import Observer
from pts.runners.settings import DEFAULT_MODEL, BackendSettings, SamplingSettings
from tests.every_kind import command
from tests.samples import write_jsonl


def write_gguf(model, path):
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokenizer = model.tokenizer
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    special, kinds = tokenizer.added_tokens_decoder, gguf.TokenType
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if n in special else kinds.NORMAL for n in range(len(tokens))]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.module.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates adjacent pairs
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(program, file, *flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags += ("--host", "127.0.0.1", "--port", port, "--offline")
    command = [program, "--model", file, *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def check_search(model, url, warehouse):
    flags = ["--max-examples", "1", "--max-generations", "1", "--warehouse", warehouse]
    main(["run", "--backend", "openai", "--base-url", url, *flags])
    views = pts.connect(warehouse)
    traces = views.sql("select token_ids, prompt_length, token_probs from traces").fetchall()
    for ids, start, probs in traces:
        gaps = [
            abs(served - next_tokens(model, tuple(ids[:at]), SamplingSettings()).get(ids[at], 0))
            for at, served in enumerate(probs, start)
            if served is not None
        ]
        print(f"{len(gaps)} of {len(probs)} probabilities are known, within {max(gaps):.3f}")
        assert max(gaps) < 0.05
    assert traces


def check_a_known_pivot(url, warehouse):
    """A sampled trace may hold no pivot. This one is lost at its last digit."""
    record = {"question": "What is 9 + 8?", "response": "9 + 8 = 18", "answer": 17}
    flags = ["--traces", str(write_jsonl(f"{warehouse}.jsonl", [record])), "--warehouse", warehouse]
    main(["run", "--backend", "openai", "--base-url", url, *flags])
    query = "select context, label from pivotal_tokens where prob_delta < -0.8"
    ((context, label),) = pts.connect(warehouse).sql(query).fetchall()
    assert context.endswith("= 1") and label == "8"


def check_a_prefix_inside_a_character(model, url):
    backend = OpenAi(BackendSettings(backend="openai", base_url=url), Observer())
    prompt, mark = (tuple(model.tokenizer(text)["input_ids"]) for text in ("a ✅ b ✅ c", " ✅"))
    try:
        backend.submit(Request(prompt, Prefix(mark, 1), 0, SamplingSettings(max_new_tokens=8)))
        ((_, completion),) = backend.collect(print)
    finally:
        backend.close()
    assert mark[1:] and tuple(completion.token_ids[: len(mark) - 1]) == mark[1:]


def check_a_control_vector(model, program, file, folder):
    """The server's next-token probabilities are those that `pts steer` prints."""
    sides = {"positive": "I am so sorry.\nMy apologies", "negative": "That is fine.\nWell done"}
    flags = ["--model", DEFAULT_MODEL, "--layers", 10, 20, "--output", folder / "v"]
    for name, lines in sides.items():
        (folder / name).write_text(lines)
        flags += [f"--{name}", folder / name]
    command("build-vector", *flags)
    prompt = "The parcel never came, and"
    flags = ["--vector", f"{folder}/v:0.5", "--gguf", folder / "v.gguf", "--prompt", prompt]
    printed = f"\n{command('steer', *flags, '--next-tokens', 10, '--compare')}".split("\n--- ")[1:]
    plain, steered = (
        {
            int(line.split()[0]): float(line.split()[-1])
            for line in side.splitlines()
            if line[:8].strip().isdigit()
        }
        for side in printed
    )
    body = {"prompt": model.tokenizer(prompt)["input_ids"], "n_predict": 1, "n_probs": 200}
    with serving(program, file, "--control-vector", folder / "v.gguf") as url:
        request = urllib.request.Request(
            url.replace("/v1", "/completion"), json.dumps(body).encode()
        )
        with urllib.request.urlopen(request) as reply:
            listed = json.load(reply)["completion_probabilities"][0]["top_logprobs"]
    served = {row["id"]: math.exp(row["logprob"]) for row in listed}
    gap, moved = (
        max(abs(p - served.get(n, 0)) for n, p in own.items()) for own in (steered, plain)
    )
    print(f"A control vector: within {gap:.4f} of `pts steer`, and {moved:.4f} from no steering")
    assert len(steered) == 10 and gap < 0.002 < 0.02 < moved


if __name__ == "__main__":
    smollm = load_model(DEFAULT_MODEL, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "SmolLM2-135M-Instruct.gguf"
        write_gguf(smollm, file)
        check_a_control_vector(smollm, sys.argv[1], file, Path(folder))
        drafting = ["--model-draft", file, "--spec-type", "draft-simple"]
        for name, flags in (("default", []), ("draft", drafting)):
            with serving(sys.argv[1], file, *flags) as url:
                check_a_prefix_inside_a_character(smollm, url)
                check_search(smollm, url, f"{folder}/{name}")
                check_a_known_pivot(url, f"{folder}/{name}-given")
            print(f"{name}: passed")
