"""The declared columns of every stored table, in DuckDB's type names.

This is the warehouse format. It imports neither pydantic nor pyarrow, so that a query starts
quickly; `rows.py` turns it into Arrow schemas.

A new column or table needs only its declaration: older segments read it as null. A released column
is never renamed, retyped or removed.
"""

from collections.abc import Mapping
from dataclasses import dataclass

FORMAT_VERSION = 1
"""Raise this only where an older release would misread a newer warehouse."""


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, str]
    key: tuple[str, ...]
    measured: tuple[str, ...] = ()
    """Columns in which two rows with one key must agree."""

    @property
    def folder(self) -> str:
        return f"events/{self.name}" if "event_type" in self.columns else self.name


def _columns(declarations: str) -> dict[str, str]:
    return dict(pair.split() for pair in declarations.split(","))


_EVENT = _columns("""
    event_id varchar, event_type varchar, run_id varchar, trace_id varchar, sequence bigint,
    granularity varchar, visibility varchar, model_id varchar, task_type varchar,
    dataset_id varchar, dataset_item_id varchar, query varchar, context varchar,
    context_end integer, label varchar, category varchar, position integer,
    position_frame varchar, token_id integer, layer integer, layer_name varchar,
    confidence double, search_method varchar, intervention_type varchar, readout_method varchar,
    tags varchar[], parent_event_id varchar, linked_event_ids varchar[],
    precedes_event_ids varchar[], follows_event_ids varchar[], metadata json, timestamp varchar,
    schema_version varchar, origin_run_id varchar, verbatim varchar
""")
_MEASURED = _columns("""
    n_before integer, n_after integer, delta_low double, delta_high double, part varchar,
    forced_before double, forced_after double, rests_on_forcing boolean
""")
_EMITTED = (
    _EVENT
    | _columns("prob_before double, prob_after double, prob_delta double, is_positive boolean")
    | _MEASURED
)
_RANGE = _columns("token_start integer, token_end integer")
_LOOP = _EVENT | _columns("""
    condition varchar, split varchar, family varchar, example_id varchar, cluster_id varchar,
    seed ubigint, task_depth integer, settled_from_loop integer, loop_index integer,
    prediction varchar, initial_state varchar, final_target varchar, final_correct boolean,
    final_margin double
""")
_EFFECT = ("prob_before", "prob_after", "prob_delta")
_ANSWER = ("prediction", "final_correct", "final_margin")

EVENT_TABLES = (
    Table("pivotal_token", _EMITTED | _columns("token_prob double"), ("event_id",), _EFFECT),
    Table("thought_anchor", _EMITTED | _RANGE, ("event_id",), _EFFECT),
    Table("decisive_span", _EMITTED | _RANGE, ("event_id",), _EFFECT),
    Table(
        "answer_fork",
        _EVENT
        | _MEASURED
        | _RANGE
        | _columns("""
            answer varchar, canonical_answer varchar, answer_before double, answer_after double,
            answer_delta double, is_gain boolean
        """),
        ("event_id",),
        ("answer_before", "answer_after", "answer_delta"),
    ),
    Table(
        "latent_metatoken",
        _EVENT
        | _columns("""
            readout_score double, readout_cosine double, rank integer, source_event_id varchar,
            readout_surprise double, is_shared boolean
        """),
        ("event_id",),
        ("readout_score", "readout_cosine"),
    ),
    Table(
        "readout",
        _LOOP
        | _columns("""
            intermediate_target varchar, intermediate_correct boolean, intermediate_margin double,
            intermediate_loss double, final_loss double, final_brier double, is_output boolean,
            target_rank integer, predicted_margin double, answer_entropy double,
            stop_probability double, state_norm double, update_norm double, state_cosine double,
            stopped boolean, latency_seconds double, valid_answer boolean, truncated boolean,
            r_prediction varchar, r_intermediate_loss double, rule_table varchar
        """),
        ("event_id",),
        _ANSWER,
    ),
    Table(
        "transition",
        _LOOP
        | _columns("next_prediction varchar, next_final_correct boolean, next_final_margin double"),
        ("event_id",),
        (*_ANSWER, "next_prediction", "next_final_correct", "next_final_margin"),
    ),
)

_SIDE_TABLES = (
    Table(
        "runs",
        _columns("""
            run_id varchar, sequence bigint, status varchar, error varchar,
            recorded_at timestamptz, kind varchar, source_run_id varchar, command varchar,
            model_id varchar, model_revision varchar, dataset_id varchar, data_hash varchar,
            grader varchar, seed ubigint, device varchar, hardware varchar, dtype varchar,
            batch_size integer, threads integer, sampler_path varchar, code_revision varchar,
            settings json, packages json
        """),
        ("recorded_at", "status"),
    ),
    Table(
        "run_labels",
        _columns("""
            run_id varchar, revision integer, recorded_at timestamptz, name varchar, tags varchar[],
            is_retracted boolean, reason varchar, dependents varchar[]
        """),
        ("revision",),
    ),
    Table(
        "questions",
        _columns("""
            run_id varchar, question_index integer, dataset_item_id varchar, query varchar,
            answers varchar[], grader varchar, prompt_length integer, skip_reason varchar,
            history json, source_id varchar, source_fields json, max_new_tokens integer,
            stops varchar[]
        """),
        ("question_index",),
    ),
    Table(
        "traces",
        _columns("""
            trace_id varchar, run_id varchar, question_index integer, generation_index integer,
            query varchar, token_ids integer[], prompt_length integer, text varchar,
            token_offsets integer[], token_probs float[], answer varchar, success boolean,
            finish_reason varchar, seed ubigint, source varchar, is_forced boolean,
            source_id varchar, source_fields json, step_starts integer[], mean_token_prob double,
            mean_log_prob double, undrawable_tokens integer
        """),
        ("trace_id",),
        ("token_ids", "success"),
    ),
    Table(
        "rollouts",
        _columns("""
            run_id varchar, question_index integer, prefix_id varchar, purpose varchar,
            sample_index integer, seed ubigint, prompt_length integer, prefix_token_ids integer[],
            token_ids integer[], token_probs float[], text varchar, answer varchar,
            success boolean, finish_reason varchar, canonical_answer varchar, forced_text varchar,
            judge_reply varchar, sampled_tokens integer
        """),
        ("question_index", "prefix_id", "purpose", "sample_index"),
        ("token_ids", "success"),
    ),
    Table(
        "searches",
        _columns("""
            run_id varchar, trace_id varchar, granularity varchar, status varchar, success boolean,
            rollouts integer, expected_missed double, conclusion varchar, band double,
            move_chance double, canonical_answer varchar
        """),
        ("trace_id", "granularity"),
        ("status",),
    ),
    Table(
        "decisions",
        _columns("""
            run_id varchar, trace_id varchar, granularity varchar, token_start integer,
            token_end integer, sign integer, verdict varchar, pairs integer, successes_with integer,
            successes_without integer, e_value double, event_id varchar, before_prefix_id varchar,
            after_prefix_id varchar, canonical_answer varchar, is_span boolean,
            sentence_category varchar
        """),
        ("trace_id", "granularity", "token_start", "token_end", "sign", "canonical_answer"),
        ("verdict",),
    ),
    Table(
        "curves",
        _columns("""
            run_id varchar, trace_id varchar, probs float[], lows float[], highs float[],
            samples integer[], successes integer[]
        """),
        ("trace_id",),
        ("samples", "successes"),
    ),
    Table(
        "answer_curves",
        _columns("""
            run_id varchar, trace_id varchar, answer_index integer, answer varchar,
            canonical_answer varchar, probs float[], lows float[], highs float[]
        """),
        ("trace_id", "answer_index"),
        ("canonical_answer",),
    ),
    Table(
        "sentences",
        _columns("""
            run_id varchar, trace_id varchar, sentence_index integer, token_start integer,
            token_end integer, before_prefix_id varchar, after_prefix_id varchar, purpose varchar,
            samples integer, resampled varchar[], cosines float[], matches_before integer[],
            matches_after integer[], closest_cosines float[]
        """),
        ("trace_id", "sentence_index"),
    ),
    Table(
        "forced_points",
        _columns("""
            run_id varchar, trace_id varchar, sentence_index integer, token_start integer,
            token_end integer, prefix_id varchar
        """),
        ("trace_id", "sentence_index"),
    ),
    Table(
        "links",
        _columns("""
            run_id varchar, source_event_id varchar, target_event_id varchar, link_type varchar,
            strength double, evidence json
        """),
        ("source_event_id", "target_event_id", "link_type"),
        ("strength",),
    ),
    Table(
        "windows",
        _columns("""
            run_id varchar, question_index integer, passage_index integer, position integer,
            category varchar, event_id varchar, latents integer, matches integer
        """),
        ("question_index", "passage_index", "position", "event_id"),
        ("matches",),
    ),
    Table(
        "link_tests",
        _columns("""
            run_id varchar, latent_run_id varchar, model_id varchar, readout_method varchar,
            design varchar, questions integer, pivots integer, windows integer, match_rate double,
            control_rate double, lift double, lift_low double, lift_high double, p_value double,
            permutations integer
        """),
        ("latent_run_id", "model_id", "readout_method"),
        ("p_value",),
    ),
    Table(
        "interventions",
        _columns("""
            run_id varchar, event_id varchar, mode varchar, strength double, token_index integer,
            state_norm double, edit_norm double, samples integer, successes_untouched integer,
            successes_edited integer, successes_random integer[], truncated integer,
            delta_low double, delta_high double, excess_low double, excess_high double,
            question_index integer
        """),
        ("event_id",),
        ("successes_untouched", "successes_edited"),
    ),
    Table(
        "pairs",
        _columns("""
            run_id varchar, question_index integer, event_id varchar, reason varchar, label varchar,
            token_id integer, prob double, pivot_prob double, confirmed_with json,
            context_ids integer[], pivot_ids integer[], partner_ids integer[]
        """),
        ("event_id",),
        ("token_id", "prob", "pivot_prob"),
    ),
    Table(
        "experiments",
        _columns("""
            run_id varchar, question_index integer, experiment_index integer, name varchar,
            source_run_id varchar, trace_id varchar, event_id varchar, edit varchar,
            token_start integer, token_end integer, reason varchar, lead_text varchar,
            before_text varchar, after_text varchar, before_prefix_id varchar,
            after_prefix_id varchar, canonical_answer varchar, samples integer,
            hits_before integer, hits_after integer,
            forced_before integer, forced_after integer, rests_on_forcing boolean,
            delta_low double, delta_high double, hits_at_start integer, visits integer,
            written integer, hits_otherwise integer
        """),
        ("experiment_index",),
        ("hits_before", "hits_after"),
    ),
    Table(
        "tracks",
        _columns("""
            run_id varchar, question_index integer, trace_id varchar, role varchar, text varchar,
            token_id integer, label varchar, layer integer, written_at integer,
            positions integer[], probs float[], ranks integer[], rival_probs float[]
        """),
        ("trace_id", "role", "text", "layer"),
    ),
    Table(
        "lens_tests",
        _columns("""
            run_id varchar, test varchar, layer integer, token_id integer, label varchar,
            questions integer, traces integer, effect double, p_value double
        """),
        ("test", "layer", "token_id"),
    ),
    Table(
        "probe_errors",
        _columns("""
            run_id varchar, question_index integer, layer integer, of_mean double,
            of_position double, of_baseline double, of_control double, of_states double,
            of_probe double
        """),
        ("question_index", "layer"),
    ),
    Table(
        "directions",
        _columns("run_id varchar, layer integer, vector float[], ref_norm double"),
        ("layer",),
    ),
    Table(
        "steering_trials",
        _columns("""
            run_id varchar, question_index integer, dataset_item_id varchar, split varchar,
            kind varchar, direction integer, layer integer, strength double, is_chosen boolean,
            purpose varchar, samples integer, successes integer, answered integer, kl double
        """),
        ("question_index", "purpose"),
        ("successes",),
    ),
    Table(
        "suppressions",
        _columns("""
            run_id varchar, trace_id varchar, sentence_index integer, token_start integer,
            token_end integer, log_kls float[]
        """),
        ("trace_id", "sentence_index"),
    ),
    Table(
        "head_scores",
        _columns("run_id varchar, trace_id varchar, layer integer, head integer, scores float[]"),
        ("trace_id", "layer", "head"),
    ),
    Table(
        "loop_lens",
        _columns("""
            run_id varchar, example_id varchar, loop_index integer, layer integer,
            prediction varchar, top_token varchar, final_prob double, intermediate_prob double
        """),
        ("example_id", "loop_index", "layer"),
        ("prediction", "final_prob"),
    ),
    Table(
        "samples",
        _columns("""
            run_id varchar, question_index integer, sample_index integer, condition json,
            seed ubigint, prompt_token_ids integer[], token_ids integer[], token_probs float[],
            text varchar, finish_reason varchar
        """),
        ("question_index", "sample_index"),
        ("token_ids",),
    ),
    Table(
        "assessments",
        _columns("""
            run_id varchar, question_index integer, sample_index integer, answer varchar,
            success boolean, gates json, diagnostics json
        """),
        ("question_index", "sample_index"),
        ("success",),
    ),
    Table(
        "rejects",
        _columns("""
            run_id varchar, record_index bigint, file varchar, line bigint, reason varchar,
            raw varchar
        """),
        ("record_index",),
    ),
    Table(
        "audits",
        _columns("""
            run_id varchar, event_id varchar, token_prob double, threshold double, reason varchar
        """),
        ("event_id",),
        ("token_prob",),
    ),
    Table(
        "memberships",
        _columns("""
            run_id varchar, sequence bigint, record_index bigint, event_id varchar, fields json,
            verbatim varchar
        """),
        ("record_index",),
    ),
)

TABLES = {table.name: table for table in (*EVENT_TABLES, *_SIDE_TABLES)}
