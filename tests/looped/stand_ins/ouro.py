"""Has Ouro's interface and its habits of transformers 4, around Llama's blocks."""

from types import SimpleNamespace

import torch
from torch import nn
from transformers import LlamaConfig, PreTrainedModel
from transformers.masking_utils import create_causal_mask
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRMSNorm


class Config(LlamaConfig):
    model_type = "ouro"


class Stack(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.passes = config, config.total_ut_steps
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        layers = range(config.num_hidden_layers)
        self.layers = nn.ModuleList(LlamaDecoderLayer(config, n) for n in layers)
        self.norm = LlamaRMSNorm(config.hidden_size)
        self.register_buffer("speeds", ROPE_INIT_FUNCTIONS["default"](config, None)[0], False)

    def forward(self, input_ids, use_cache):
        states, places = self.embed_tokens(input_ids), torch.arange(input_ids.shape[1])
        mask = create_causal_mask(
            config=self.config,
            input_embeds=states,
            attention_mask=None,
            cache_position=places,
            past_key_values=None,
            position_ids=places[None],
        )
        angles, results = places.outer(self.speeds).repeat(1, 1, 2), []
        for _ in range(self.passes):
            for layer in self.layers:
                states = layer(states, mask, position_embeddings=(angles.cos(), angles.sin()))
            results.append(states := self.norm(states))
        return None, results, []


class Model(PreTrainedModel):
    config_class = Config
    _tied_weights_keys = ["lm_head.weight"]  # noqa: RUF012

    def __init__(self, config):
        super().__init__(config)
        self.model = Stack(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def get_input_embeddings(self):
        return self.model.embed_tokens

    def forward(self, input_ids, use_cache, exit_at_step):
        return SimpleNamespace(logits=self.lm_head(self.model(input_ids, False)[1][exit_at_step]))
