"""Uploads an exported file to a Hugging Face dataset repository, with a card."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_session
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from pts.errors import PtsError, first_line
from pts.exports.cards import dataset_card, is_unedited_card

_README = "README.md"
_NO_ACCESS = "the hub refused access; log in with `hf auth login`, with a token that can write"
_CAUSES = {401: _NO_ACCESS, 403: _NO_ACCESS, 412: "it changed meanwhile; push again"}


@dataclass(frozen=True, kw_only=True)
class Upload:
    repo_id: str
    private: bool = False
    """Otherwise a new repository gets its owner's default, which may be private too."""
    with_card: bool = True
    model: str | None = None
    example_prompt: str | None = None


def push(paths: Sequence[Path], upload: Upload, warn: Callable[[str], None]) -> str:
    """Upload a file and any test split of it, in one commit with a card. Return the URL."""
    path = paths[0]
    if path.name == _README:
        raise PtsError(f"{path} would take the place of the repository's README; rename it")
    card = dataset_card(
        paths, upload.repo_id, model=upload.model, example_prompt=upload.example_prompt
    )
    api, operations = HfApi(), [CommitOperationAdd(own.name, own) for own in paths]
    try:
        repo_id, is_new = _create(api, upload)
        readme, seen = _readme(api, repo_id) if upload.with_card and not is_new else (None, None)
        keeps_readme = readme is not None and not is_unedited_card(readme)
        if upload.with_card and not keeps_readme:
            operations.append(CommitOperationAdd(_README, card))
        api.create_commit(
            repo_id,
            operations,
            commit_message=f"Add {path.name}",
            repo_type="dataset",
            # The hub then refuses the commit if someone has edited the README since we read it.
            parent_commit=None if keeps_readme else seen,
        )
    except PtsError:
        raise
    except Exception as error:  # the hub client and its HTTP library each have their own types
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else 0
        cause = _CAUSES.get(status) or first_line(error)
        raise PtsError(f"cannot push to {upload.repo_id}: {cause}") from error
    if keeps_readme:
        warn(
            f"Kept the {_README} of {repo_id}, which may be someone's own work. Check that it "
            f"covers {path.name}, or delete it there and push again for a new card."
        )
    return f"{api.endpoint}/datasets/{repo_id}"


def _create(api: HfApi, upload: Upload) -> tuple[str, bool]:
    """Return the repository's id, and whether it is new. One that exists keeps its visibility."""
    # False would ask for a public repository, whatever its organisation's default.
    private = upload.private or None
    try:
        return api.create_repo(upload.repo_id, repo_type="dataset", private=private).repo_id, True
    except HfHubHTTPError as error:
        # A token that cannot create repositories may still write to this one.
        if error.response.status_code not in (401, 402, 403, 409):
            raise
    found = api.create_repo(upload.repo_id, repo_type="dataset", private=private, exist_ok=True)
    if private and not api.dataset_info(found.repo_id).private:
        raise PtsError(
            f"{found.repo_id} exists and is public; make it private there, or drop --private"
        )
    return found.repo_id, False


def _readme(api: HfApi, repo_id: str) -> tuple[bytes | None, str | None]:
    """Return the repository's README, if it has one, and the commit at which that was so."""
    url = f"{api.endpoint}/datasets/{repo_id}/resolve/main/{_README}"
    # Not hf_hub_download, which falls back on a cached copy if the hub does not answer.
    response = get_session().get(url, headers=build_hf_headers(), follow_redirects=True, timeout=60)
    commit = (*response.history, response)[0].headers.get("X-Repo-Commit")
    try:
        hf_raise_for_status(response)
    except RemoteEntryNotFoundError:
        return None, commit
    return response.content, commit
