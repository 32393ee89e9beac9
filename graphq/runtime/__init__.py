"""Running a model, and verifying that two are equivalent."""

from graphq.runtime.session import CannotRun, Feed, Session, open_session

__all__ = ["CannotRun", "Feed", "Session", "open_session"]
