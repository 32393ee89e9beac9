"""Running a model, and measuring one against another."""

from graphq.runtime.session import CannotRun, Feed, Session, open_session

__all__ = ["CannotRun", "Feed", "Session", "open_session"]
