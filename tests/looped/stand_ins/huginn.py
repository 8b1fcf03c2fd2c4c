"""Has Huginn's interface and its habits of transformers 4, around a much simpler network."""

from types import SimpleNamespace

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel


class Config(PretrainedConfig):
    model_type = "huginn_raven"


class Block(nn.Linear):
    def forward(self, states):
        return super().forward(states + states.cumsum(dim=1) / 4).tanh()


class Model(PreTrainedModel):
    config_class = Config
    _tied_weights_keys = ["lm_head.weight"]  # noqa: RUF012

    def __init__(self, config):
        super().__init__(config)
        stacks = {part: nn.ModuleList([Block(8, 8)]) for part in ("prelude", "core_block", "coda")}
        self.transformer = nn.ModuleDict(
            stacks | {"wte": nn.Embedding(64, 8), "ln_f": nn.RMSNorm(8)}
        )
        self.lm_head = nn.Linear(8, 64, bias=False)
        self.tie_weights()  # and no post_init
        self.register_buffer("places", torch.arange(config.block_size)[:, None].sin(), False)

    def get_input_embeddings(self):
        return self.transformer.wte

    def embed_inputs(self, ids):
        parts = self.transformer
        return parts.prelude[0](parts.wte(ids) + self.places[: ids.shape[1]]), 0

    def initialize_state(self, embeddings):
        return torch.randn_like(embeddings)

    def iterate_one_step(self, embeddings, state):
        return self.transformer.core_block[0](state + embeddings), 1, 1

    def predict_from_latents(self, state):
        parts = self.transformer
        return SimpleNamespace(logits=self.lm_head(parts.ln_f(parts.coda[0](state))))

    def forward(self, input_ids, input_states, num_steps):
        for _ in range(num_steps + getattr(self.config, "hidden_steps", 0)):
            input_states = self.iterate_one_step(self.embed_inputs(input_ids)[0], input_states)[0]
        return self.predict_from_latents(input_states)
