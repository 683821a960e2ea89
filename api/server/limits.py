"""What clients may take of the server."""

from dataclasses import dataclass

from headrace.core.settings import MIB


@dataclass(frozen=True)
class Limits:
    sessions: int = 100
    jobs: int = 4  # Pipelines that run together. Others wait their turn.
    idle_seconds: float = 3600
    login_seconds: float = 10
    message_bytes: int = 16 * MIB
    operations: int = 100  # Statements and results that one session has not closed.

    @property
    def connections(self) -> int:
        """More than the sessions, so that one too many can log in and be told why it is refused."""
        return self.sessions + 100
