"""Hiding tokens in what senders sent, wherever it is shown."""

from pathlib import Path

from oncehook.admin.find.records import Mask
from oncehook.config import Config, ConfigError, load, load_settings
from oncehook.notation.bodies import inflate
from oncehook.verify.credentials import Credentials


def mask_for(config: Config) -> Mask:
    def mask(source: str | None, data: bytes) -> bytes:
        verifier = config.verifiers.get(source or "")
        return config.scrubber.data(verifier.mask(data) if verifier else inflate(data))

    return mask


def mask_from_file(path: Path) -> Mask:
    """Where the secrets are not at hand, tokens are still found by the fields that hold them."""
    try:
        return mask_for(load(path))
    except ConfigError:
        sources = load_settings(path).sources
    return lambda source, data: Credentials(sources[source], []).mask(data) if source in sources else inflate(data)
