"""Download a dataset from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

from keepsight.errors import KeepsightError


def download(repository: str, test_only: bool) -> Path:
    """The dataset's folder in the hub's cache, which is named after the revision. Finished files are kept."""
    try:
        return Path(
            snapshot_download(repository, repo_type="dataset", ignore_patterns=["train/*"] if test_only else None)
        )
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        raise KeepsightError(
            f"Could not download {repository} ({type(error).__name__}). Run the command again to continue, "
            "or give the path of a local copy."
        ) from error
