"""The model, sampler and prompt of an experiment: its run's, but for what the settings change."""

from dataclasses import dataclass, replace

from pts.errors import PtsError
from pts.ingest.questions import Rendered
from pts.runners.backend import Model, TokenIds
from pts.runners.experiments.versions import has_the_tokens_of
from pts.runners.grading.behaviour import Judge
from pts.runners.job_settings import WhatIfSettings
from pts.runners.prompting import Prompter
from pts.runners.resampling import Judged
from pts.runners.settings import Distribution, Prompting, SamplingSettings
from pts.schema.records import Trace


@dataclass(frozen=True)
class Condition:
    settings: WhatIfSettings
    model: Model

    def applied_to(self, judged: Judged) -> Judged:
        settings, run, grader = self.settings, judged.placed.run, judged.grader
        is_same_model = judged.placed.is_of(self.model)
        changes = settings.changes(SamplingSettings)
        if not is_same_model or settings.changes(Distribution) or settings.changes_the_prompt:
            # A budget that was found for one condition may cut the answers of another.
            own = {"max_new_tokens": run["settings"]["max_new_tokens"]}
            is_chosen = settings.backend != "local" or settings.changes(Distribution)
            changes = own | ({"truncation_order": None} if is_chosen else {}) | changes
        if isinstance(grader, Judge) and not (is_same_model or grader.settings.has_a_judge_apart):
            named = grader.settings.model_copy(update={"judge_model": run["model_id"]})
            grader = replace(grader, settings=named)
        return judged._replace(sampling=judged.sampling.model_copy(update=changes), grader=grader)

    def prompt(self, judged: Judged, trace: Trace) -> TokenIds:
        """A prompt stays as it was, unless it is changed or is in another family's template."""
        settings, run, question = self.settings, judged.placed.run, judged.question
        ids, today = trace.token_ids[: trace.prompt_length], run["started_at"]
        is_spelt_alike = has_the_tokens_of(trace, self.model)
        if is_spelt_alike and not settings.changes_the_prompt:
            return ids
        then = Prompting.taken_from(run["settings"])
        changes = settings.changes(Prompting)
        changes["template_arg"] = (*then.template_arg, *settings.template_arg)
        prompter = Prompter.of(self.model, then.model_copy(update=changes))
        if not settings.changes_the_prompt:
            # A log's prompt may hold examples that its question does not.
            rendered = Rendered(trace.text[: trace.token_offsets[0]])
            if run["settings"].get("traces") and (own := prompter.as_it_stands(rendered, today)):
                return own
        elif (
            is_spelt_alike
            and run["settings"].get("traces")
            and Prompter.of(self.model, then).of_question(question, today=today) != ids
        ):
            raise PtsError(
                f"the prompts of run {run['run_id'][:12]} came whole with its traces, so they "
                "cannot be built again with a change"
            )
        query = (settings.prompt_template or "{question}").replace("{question}", question.query)
        return prompter.of_question(replace(question, query=query), today=today)
