"""Preference pairs from findings. A verified one was confirmed on fresh rollouts."""

import os
import random
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from pathlib import Path

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from pts.errors import PtsError
from pts.exports.files import write_records
from pts.exports.settings import Export
from pts.exports.shapes import (
    IDS,
    SOURCE_COLUMNS,
    TOKEN_COLUMNS,
    Record,
    about_finding,
    to_legacy_pivotal_token,
)
from pts.exports.sources import Sources
from pts.runners.driver import run_job
from pts.runners.job_settings import PairSettings
from pts.runners.jobs.pairs import Pairs
from pts.runners.places import UnverifiableError
from pts.runners.resampling import Judged, Sites
from pts.runners.search.pairs import NoPartnerError, Partner, helps, hint_of
from pts.schema import records
from pts.schema.events import EVENT_TOKEN, CausalReasoningEvent
from pts.schema.scales import reaches
from pts.store.files import temporary_folder
from pts.store.runs import run_records
from pts.store.warehouse import Warehouse
from pts.text import count_of

Pair = tuple[CausalReasoningEvent, Partner]

_PARTNER_COLUMNS = {
    f"{side}_{name}": kind
    for side in ("rejected", "chosen")
    for name, kind in (("token", pa.string()), ("token_id", pa.int64()), ("prob", pa.float64()))
}
# One value, so that merging two files' metadata cannot lend one pair another's confirmation.
_CONFIRMED = "confirmed_partner"
_PARTNER = TypeAdapter(Partner)
_CONFIRMED_TYPE = pa.struct(
    {
        "label": pa.string(),
        "token_id": pa.int64(),
        **dict.fromkeys(("prob", "pivot_prob"), pa.float64()),
        "confirmed_with": pa.struct({k: v for k, v in SOURCE_COLUMNS.items() if k != "run_id"}),
        **dict.fromkeys(("context_ids", "pivot_ids", "partner_ids"), IDS),
    }
)


def preference_pairs(events: Iterable[CausalReasoningEvent], job: Export) -> Iterator[Record]:
    settings, pivots = job.settings, list(events)
    most = settings.max_pairs or len(pivots)
    # A seeded order, so that a cap keeps a fair sample, and sampling can stop once it is met.
    order = random.Random(settings.seed).sample(range(len(pivots)), len(pivots))
    sites = Sites(settings, job.warehouse, job.observer, job.grader_of)
    found: dict[bool, list[tuple[int, Partner]]] = {True: [], False: []}
    to_sample: dict[object, dict[int, Judged]] = {}

    def quotas() -> list[int]:
        side = most // 2 if settings.balance and settings.max_pairs else most
        return [
            most - sum(map(len, found.values())),
            *(side - len(found[s]) for s in (False, True)),
        ]

    for index in order if most < len(pivots) else range(len(pivots)):
        try:
            partner = _partner(pivots[index], job, sites)
        except (NoPartnerError, UnverifiableError) as error:
            job.left_out[str(error)] += 1
            continue
        if isinstance(partner, Judged):
            model = job.model or partner.placed.model_source(settings)
            to_sample.setdefault(model, {})[index] = partner
        elif min(quotas()[0], quotas()[1 + helps(pivots[index])]) > 0:
            found[helps(pivots[index])].append((index, partner))
        else:
            job.left_out["of --max-pairs"] += 1
    for judged in to_sample.values():
        for index, outcome in zip(
            judged, _sampled(list(judged.values()), quotas(), job), strict=True
        ):
            if isinstance(outcome, str):
                job.left_out[outcome] += 1
            else:
                found[helps(pivots[index])].append((index, outcome))
    if settings.balance and (surplus := abs(len(found[True]) - len(found[False]))):
        job.left_out["--balance needs as many positive pivots as negative ones"] += surplus
        fewer, chance = min(map(len, found.values())), random.Random(settings.seed)
        found = {sign: chance.sample(side, fewer) for sign, side in found.items()}
    pairs = [
        (pivots[i], p) for i, p in sorted(found[True] + found[False], key=lambda item: item[0])
    ]
    if settings.tokens_output_path and pairs:
        columns = TOKEN_COLUMNS | SOURCE_COLUMNS | _PARTNER_COLUMNS
        columns |= {"event_id": pa.string(), _CONFIRMED: _CONFIRMED_TYPE}
        own = (pair for pair in pairs if pair[0].event_type == EVENT_TOKEN)
        tokens = (_with_partner(pair) | job.sources.of(pair[0]).known() for pair in own)
        write_records(Path(settings.tokens_output_path), tokens, columns)
    if unconfirmed := sum(partner.confirmed_with is None for _, partner in pairs):
        job.observer.warn(
            f"{unconfirmed:,} of {count_of(len(pairs), 'pair')} rest on a file's own rates, and "
            "have counterpart_verified false. With --dataset, each is tested on fresh rollouts."
        )
    return (_pair_record(pair, job.sources) for pair in pairs)


def _partner(event: CausalReasoningEvent, job: Export, sites: Sites) -> Partner | Judged:
    """Return the partner that the event comes with, or else what it takes to sample one."""
    if not event.prob_delta:
        raise NoPartnerError("it has no measured effect")
    label = hint_of(event)
    if (saved := _saved_partner(event)) and saved.label == label:
        return saved
    can_grade = job.grader_of or job.settings.dataset or job.settings.oracle != "auto"
    if can_grade or sites.places.of(event).place:
        return sites.judged(event)
    if label and (claimed := _claimed_partner(event, label, job.settings.min_prob_delta)):
        return claimed
    problem = "it has no measured partner, and sampling one needs gold answers from --dataset"
    if job.settings.find_rejected_tokens and event.event_type == EVENT_TOKEN:
        raise PtsError(f"--find-rejected-tokens cannot pair {event.event_id}: {problem}")
    raise NoPartnerError(problem)


def _saved_partner(event: CausalReasoningEvent) -> Partner | None:
    """Return the partner that an earlier export confirmed, and --save-tokens kept."""
    if event.metadata.get(_CONFIRMED) is None:
        return None
    try:
        partner = _PARTNER.validate_python(event.metadata[_CONFIRMED])
    except ValidationError as error:
        raise NoPartnerError(f"its {_CONFIRMED} is damaged") from error
    return partner if (partner.pivot_prob > partner.prob) == helps(event) else None


def _claimed_partner(event: CausalReasoningEvent, label: str, min_gap: float) -> Partner | None:
    side, own_side = ("rejected", "chosen") if helps(event) else ("chosen", "rejected")
    prob = _probability(event.metadata.get(f"{side}_prob"))
    own = _probability(event.metadata.get(f"{own_side}_prob", event.prob_after))
    if prob is None or own is None:
        return None
    gap = own - prob if helps(event) else prob - own
    partner = Partner(label, event.metadata.get(f"{side}_token_id"), prob, own)
    return partner if gap > 0 and reaches(gap, min_gap) else None


def _probability(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None


def _sampled(pivots: list[Judged], quotas: list[int], job: Export) -> list[Partner | str]:
    """Return each pivot's partner, or the reason that it has none."""
    keeper = job.keeper
    if keeper and keeper.exists() and not os.access(keeper.path, os.W_OK):
        job.observer.note(f"{keeper.path} cannot be written, so the rollouts are not kept.")
        keeper = None
    with temporary_folder() as folder:
        warehouse = keeper or Warehouse(folder / "warehouse")
        settings = PairSettings.taken_from(job.settings)
        pairs = Pairs(
            settings, warehouse, job.observer, pivots, quotas=quotas, source=job.warehouse
        )
        pairs.loaded = job.model
        rows = {row.event_id: row for row in run_records(warehouse, run_job(pairs), records.Pair)}
    found = (rows.get(judged.placed.event.event_id) for judged in pivots)
    return [
        (row.reason or Partner(*(vars(row)[f.name] for f in fields(Partner))))
        if row
        else "of --max-pairs"
        for row in found
    ]


def _pair_record(pair: Pair, sources: Sources) -> Record:
    event, partner = pair
    sides = [
        (event.label, partner.pivot_prob, partner.pivot_ids),
        (partner.label, partner.prob, partner.partner_ids),
    ]
    chosen, rejected = sides if helps(event) else sides[::-1]
    return {
        "prompt": event.context,
        "chosen": chosen[0],
        "rejected": rejected[0],
        "prompt_ids": partner.context_ids,
        "chosen_ids": chosen[2],
        "rejected_ids": rejected[2],
        "metadata": {
            **about_finding(event, sources),
            "prob_chosen": chosen[1],
            "prob_rejected": rejected[1],
            "counterpart_verified": partner.confirmed_with is not None,
            # The rates are the test's, whatever measured the pivot.
            **sources.of(event)._asdict() | (partner.confirmed_with or {}),
        },
    }


def _with_partner(pair: Pair) -> Record:
    event, partner = pair
    side = "rejected" if helps(event) else "chosen"
    values = {"token": partner.label, "token_id": partner.token_id, "prob": partner.prob}
    known = {f"{side}_{name}": value for name, value in values.items()}
    known["event_id"] = event.event_id
    confirmed = {_CONFIRMED: asdict(partner)} if partner.confirmed_with else {}
    # The pivot's rate beside its partner's: an imported prob_after came from another grader.
    known["rejected_prob" if side == "chosen" else "chosen_prob"] = partner.pivot_prob
    return to_legacy_pivotal_token(event) | dict.fromkeys(_PARTNER_COLUMNS) | known | confirmed
