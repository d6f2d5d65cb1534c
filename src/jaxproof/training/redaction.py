"""Another name for `config.redaction`, which programs may import."""

from jaxproof.config.redaction import redacted

__all__ = ["redacted"]
