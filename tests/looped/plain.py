"""Prompts for the random toy models, and ways to read them without pts."""

from itertools import islice

import torch

from pts import sql
from pts.runners.looped.loading import load_looped
from pts.runners.looped.settings import LoopModelChoice
from pts.store.catalog import connect_views
from pts.store.warehouse import Warehouse

PROMPTS = ["w5 w9 w33 w2 w17 w40 w8", "w7 w21", "w3 w50 w12 w30 w4 w19 w44"]
ANSWERS = ["w2", "w3", "w4"]


def load(folder, loops=3, seed=0, **flags):
    choice = LoopModelChoice(model=str(folder), device="cpu", **flags)
    return load_looped(choice, loops=loops, seed=seed).model


@torch.inference_mode()
def outputs_of(model, count, prompts=PROMPTS, answers=ANSWERS):
    return list(islice(model.loops(prompts, answers), count))


def logits_of(*arguments):
    return torch.stack([output.logits for output in outputs_of(*arguments)])


def ids_of(prompt):
    return torch.tensor([[int(word[1:]) for word in prompt.split()]])


def rows(query):
    """Only the views that it needs are created, which is many times faster than all."""
    with connect_views(Warehouse(), sql.mentioned_in(query)) as connection:
        return connection.sql(query).fetchall()
