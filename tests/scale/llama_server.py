"""`make llama`: a token search through a real llama-server, whose pivots are then measured locally.

Its one argument is the program. The model is SmolLM2, written to GGUF in float32.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import torch

import pts
from pts.cli import main
from pts.runners.backend import SamplingSettings
from pts.runners.backends.local.distribution import next_tokens
from pts.runners.models.loading import load_model
from pts.runners.settings import DEFAULT_MODEL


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
def serving(program, file):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", port, "--offline", "--parallel", 16, "-c", 8192]
    flags += ["--threads", torch.get_num_threads()]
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


def check(model, warehouse):
    views = pts.connect(warehouse)
    query = "select distinct label, prob_delta, token_prob, token_ids[:position + 1]"
    pivots = views.sql(f"{query} from pivotal_tokens inner join traces using (trace_id)").fetchall()
    for label, delta, served, (*context, token) in pivots:
        local = next_tokens(model, tuple(context), SamplingSettings()).get(token, 0)
        print(f"{label!r} {delta:+.2f}: its chance was {served:.3f} there, and is {local:.3f} here")
        assert abs(served - local) < 0.05
    assert pivots


if __name__ == "__main__":
    smollm = load_model(DEFAULT_MODEL, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "SmolLM2-135M-Instruct.gguf"
        write_gguf(smollm, file)
        with serving(sys.argv[1], file) as url:
            flags = ["--max-examples", "3", "--batch-size", "16", "--warehouse", f"{folder}/w"]
            main(["run", "--backend", "openai", "--base-url", url, *flags])
        check(smollm, f"{folder}/w")
