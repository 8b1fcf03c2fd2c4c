"""Small real checkpoints whose answers are known in advance."""

import itertools
import math
from functools import cache

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from pts.runners.models.loading import LanguageModel

EOS = "<eos>"
# The next word depends on the last one alone. Only "carry" or "drop", and an unlikely final
# digit, change the chance of ending on 8.
CHAIN = {
    "<unk>": {"We": 1.0},
    "We": {"think": 0.5, "ponder": 0.5},
    "think": {"first.": 1.0},
    "ponder": {"first.": 1.0},
    "first.": {"Then": 1.0},
    "Then": {"carry": 0.5, "drop": 0.5},
    "carry": {"properly.": 1.0},
    "drop": {"badly.": 1.0},
    "properly.": {"Hence": 1.0},
    "badly.": {"Thus": 1.0},
    "Hence": {"8": 0.9, "7": 0.1},
    "Thus": {"8": 0.1, "7": 0.9},
    "8": {EOS: 1.0},
    "7": {EOS: 1.0},
    EOS: {EOS: 1.0},
}
UNTRUNCATED = ["--temperature", "1", "--top-k", "0", "--top-p", "1", "--max-new-tokens", "16"]

_SMALL = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "pad_token_id": 0,
    "eos_token_id": 1,
}
_GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
ARCHITECTURES = {
    "gpt2": {},
    "llama": _GROUPED,
    "qwen3": _GROUPED,
    "gemma2": _GROUPED
    | {"sliding_window": 5, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "gemma3_text": _GROUPED | {"sliding_window": 5, "final_logit_softcapping": 4.0},
    "mistral": _GROUPED | {"sliding_window": 5},
    "gpt_oss": _GROUPED | {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1},
    "cohere": _GROUPED | {"logit_scale": 0.5},  # at its default, tokens tie within rounding
    "bloom": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 5, "num_layers": 4},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"] * 2},
    "mamba": {},
    "qwen3_5_text": _GROUPED | _HYBRID,
    "qwen3_next": _GROUPED | _HYBRID | {"mlp_only_layers": [0, 1, 2, 3]},
}


def success_probability(word, chain=CHAIN):
    """The exact P(success) after `word`."""

    @cache
    def after(word):
        if word in ("7", "8"):
            return float(word == "8")
        return sum(p * after(following) for following, p in chain[word].items())

    return after(word)


def random_chain(rng, length=20):
    """Three lanes of two words a step. Words mostly keep to their lane, and each lane ends on 8
    with its own chance, so tokens move P(success) by every size from nothing to nearly 1."""

    def words(step, lane):
        return [f"{'pqr'[lane]}{chr(97 + step)}{form}" for form in "xy"]

    def split(options):
        weights = [rng.uniform(0.15, 1) for _ in options]
        return {word: w / sum(weights) for word, w in zip(options, weights, strict=True)}

    chain = {"<unk>": split(words(0, 1))}
    for step in range(length):
        for lane in range(3):
            for word in words(step, lane):
                if step == length - 1:
                    right = rng.uniform(*[(0.01, 0.1), (0.3, 0.7), (0.9, 0.99)][lane])
                    chain[word] = {"8": right, "7": 1 - right}
                elif rng.random() < (0.15 if lane == 1 else 0.06):
                    lanes = rng.sample(range(3), rng.randint(2, 3))
                    chain[word] = split([rng.choice(words(step + 1, n)) for n in lanes])
                else:
                    chain[word] = split(rng.sample(words(step + 1, lane), rng.randint(1, 2)))
    return chain | {"8": {EOS: 1.0}, "7": {EOS: 1.0}, EOS: {EOS: 1.0}}


def drifting_chain():
    """Each "up" raises the chance of 8 by 0.1, and each "down" lowers it: no word is a pivot.

    After three words in which nothing happens, there are two sentences of two such steps each.
    A 7 is spelt in two ways, and now and then gives way to a 3.
    """
    ends = ["", ".", "", "."]

    def word(way, step, level):
        return f"{way}{'abcd'[step]}{'abcdefghi'[level]}{ends[step]}".capitalize()

    def steps_from(step, level):
        return {word("up", step, level + 1): 0.5, word("down", step, level - 1): 0.5}

    chain = {"<unk>": {"We": 1.0}, "We": {"think": 0.5, "ponder": 0.5}}
    chain |= {"think": {"first.": 1.0}, "ponder": {"first.": 1.0}, "first.": steps_from(0, 4)}
    for step in range(4):
        for level in range(3 - step, 6 + step, 2):
            wrong = 0.9 - level / 10
            last = {"8": 1 - wrong, "7": 0.6 * wrong, "7.0": 0.38 * wrong, "3": 0.02 * wrong}
            for way in ("up", "down"):
                chain[word(way, step, level)] = steps_from(step + 1, level) if step < 3 else last
    return chain | {word: {EOS: 1.0} for word in ("8", "7", "7.0", "3", EOS)}


DRIFTED = "We think first. Downad Downbc. Downcb Downda. 7"


def word_tokenizer(words):
    vocabulary = {word: index for index, word in enumerate(words)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=EOS, unk_token="<unk>")


def markov_model(chain=CHAIN, width=32, **options):
    """A Llama whose blocks add nothing, and whose head holds the chain's log-probabilities."""
    words, width = list(chain), max(width, 4 * math.ceil(len(chain) / 4))
    config = AutoConfig.for_model(
        "llama",
        **_SMALL
        | _GROUPED
        | {"vocab_size": len(words), "eos_token_id": words.index(EOS), "hidden_size": width}
        | options,
        tie_word_embeddings=False,
        rms_norm_eps=1e-12,
    )
    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for block in module.model.layers:
            block.self_attn.o_proj.weight.zero_()
            block.mlp.down_proj.weight.zero_()
        module.model.embed_tokens.weight.copy_(torch.eye(len(words), width))
        module.lm_head.weight.fill_(-200 / math.sqrt(width))
        for word, following in chain.items():
            for after, p in following.items():
                place = words.index(after), words.index(word)
                module.lm_head.weight[place] = math.log(p) / math.sqrt(width)
    return LanguageModel("markov", module, word_tokenizer(words))


def one_direction_model():
    """It says "We think" and a digit. The state at "think" holds four concepts, each along the
    axis that its own token reads. With "secret" the digit is nearly always 8, and without it 7."""
    concepts, width = ("secret", "decoy", "other", "spare"), 128
    chain = {"<unk>": {"We": 1.0}, "We": {"think": 1.0}, "think": {}, EOS: {EOS: 1.0}}
    chain |= {word: {EOS: 1.0} for word in ("8", "7", *concepts)}
    model, at = markov_model(chain, width), list(chain).index
    embeddings, head = model.module.model.embed_tokens.weight, model.module.lm_head.weight
    with torch.no_grad():
        head.zero_()
        for word in ("<unk>", "We", "8", "7"):
            head[at(*chain[word]), at(word)] = 2
        for axis, concept in enumerate(concepts, start=len(chain)):
            embeddings[at("think"), axis], head[at(concept), axis] = 0.5, 0.1
        head[at("7"), at("think")] = 4.5
        head[at("8"), at("think")], head[at("8"), len(chain)] = 4, 2
    return model


def save_encoder(folder, texts):
    """A random BERT that knows the words of `texts`."""
    words = sorted({word for text in texts for word in text.split()})
    tokenizer = word_tokenizer(["<unk>", EOS, *words])
    tokenizer.pad_token = EOS
    sizes = {"vocab_size": len(tokenizer), "num_hidden_layers": 1, "intermediate_size": 32}
    torch.manual_seed(0)
    module = AutoModel.from_config(AutoConfig.for_model("bert", **_SMALL | sizes))
    return save(LanguageModel("encoder", module, tokenizer), folder)


def save(model, folder):
    model.module.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return folder


def new_random_model(architecture):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **_SMALL | ARCHITECTURES[architecture])
    module = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():  # norms start as the identity, which would hide a skipped one
        for name, parameter in module.named_parameters():
            if "norm" in name or "ln_" in name:
                parameter.add_(0.3 * torch.randn_like(parameter))
    words = ["<unk>", EOS, *(f"w{index}" for index in range(2, 64))]
    return LanguageModel(architecture, module, word_tokenizer(words))


random_model = cache(new_random_model)


def planted_model(seed=0, *, is_planted=True, tilt=0.3, spread=0.01):
    """Block 2 copies "carry" or "drop" to later states, along a direction that reads as 8 or 7.

    Block 3 turns that into the answer, and block 4 takes it out of the last state, so only a push
    after block 2 steers. The words between are the same either way. Unplanted, the answer is a
    coin's toss. Each word also has a random embedding in spare directions, which `tilt` the answer.
    """
    steps = [
        ["We"],
        ["think", "ponder"],
        ["first."],
        ["carry", "drop"],
        ["this", "that"],
        ["one.", "two."],
    ]
    steps += [["Go", "Move"], ["on.", "along."], ["Hence"], ["8", "7"], [EOS]]
    chain = {"<unk>": {"We": 1.0}, EOS: {EOS: 1.0}}
    for words, following in itertools.pairwise(steps):
        chain |= {word: dict.fromkeys(following, 1 / len(following)) for word in words}
    rope, width, at = {"rope_type": "default", "rope_theta": 1e12}, 64, list(chain).index
    model = markov_model(
        chain,
        width,
        num_hidden_layers=5,
        num_key_value_heads=4,
        attention_bias=True,
        rope_parameters=rope,
    )
    inner, head, chance = (
        model.module.model,
        model.module.lm_head.weight,
        torch.Generator().manual_seed(seed),
    )
    held, decided, spare, unit = 30, 31, slice(32, None), math.sqrt(width)
    with torch.no_grad():
        inner.embed_tokens.weight[:, spare] = spread * torch.randn(len(chain), 32, generator=chance)
        head.clamp_(min=-16 / unit)
        head[:, len(chain) :] = 0
        tilt = tilt * torch.randn(32, generator=chance) / unit
        head[at("8"), spare], head[at("7"), spare] = tilt, -tilt
        inner.embed_tokens.weight[at("Hence"), spare] = 0
        for block in inner.layers:
            for parameter in (*block.self_attn.parameters(), *block.mlp.parameters()):
                parameter.zero_()
        attention = inner.layers[2].self_attn
        for number, (word, sign) in enumerate((("carry", 1), ("drop", -1)) if is_planted else ()):
            # Each head looks for its word, and else rests on the prompt. Either word has one value.
            attention.q_proj.bias[8 * number + 3] = 10
            attention.k_proj.weight[8 * number + 3, [at(word), at("<unk>")]] = torch.tensor(
                [1, 0.5]
            )
            attention.v_proj.weight[8 * number, [at("carry"), at("drop")]] = 1 / unit
            attention.o_proj.weight[held, 8 * number] = 0.5 * sign
        head[at("8"), held], head[at("7"), held] = 3 / unit, -3 / unit
        for block, output, size in ((3, decided, 0.9), (4, held, -1.35)):
            mlp = inner.layers[block].mlp
            mlp.gate_proj.weight[0, at("Hence")], mlp.up_proj.weight[0, held] = 1, 1 / width
            mlp.down_proj.weight[output, 0] = size
        head[at("8"), decided], head[at("7"), decided] = 3 / unit, -3 / unit
    return model
