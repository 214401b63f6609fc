"""Pretrained models' files, from a folder or from Hugging Face."""

import hashlib
from pathlib import Path

from data_prep.errors import UserError

WEIGHTS, CONFIG = "model.safetensors", "config.json"
MAX_WAIT_SECONDS = 86_400
"""Mirrors set the hub's timeout to years, to mean none. Its HTTP client cannot connect with one over 24 days."""


def fetch(source: str, setting: str, revision: str | None = None, file: str = WEIGHTS) -> tuple[Path, str]:
    """A model's file, and its revision. The network is used only if it is not on this machine.

    `source` is an absolute path or a repository, and `setting` is the key by which a user can name another.
    """
    if Path(source).is_absolute():
        if not all(Path(source, name).is_file() for name in (WEIGHTS, CONFIG)):
            raise UserError(f"The {setting} folder {source} needs the model's {CONFIG} and {WEIGHTS}.")
        with Path(source, file).open("rb") as opened:
            found = hashlib.file_digest(opened, "sha256").hexdigest()[:40]
        if revision not in (None, found):
            raise UserError(f"The weights in {source} are not those that this run was trained on. Restore them.")
        return Path(source, file), found

    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(source, file, revision=revision)
    if not isinstance(path, str):
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_WAIT_SECONDS)
        try:
            path = hf_hub_download(source, file, revision=revision)
        except Exception as error:  # The hub's client raises many kinds, which vary with its version.
            mend = f"set {setting}= to a folder that holds the model"
            if revision:  # A stored run needs this very one, and takes no other.
                mend = "copy Hugging Face's cache (HF_HOME) from a machine that has it"
            cause = type(error).__name__
            raise UserError(
                f"Cannot download {source} from huggingface.co ({cause}). Check the network, or {mend}."
            ) from None
    return Path(path), Path(path).parent.name
