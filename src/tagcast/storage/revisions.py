"""Maintains the counters in the `state` table, which readers poll to follow the posts."""

from functools import cached_property

import sqlalchemy as sa

from tagcast.storage.schema import posts, state


class Revision:
    """The revision of one write transaction. It is allocated only if posts change."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    @cached_property
    def number(self) -> int:
        """The revision number. The first access increments `state.revision`."""
        return self._increment_counter(state.c.revision, 1)

    def mark_removal(self) -> int:
        """Set `state.removed_at` to this revision, and return its number."""
        self.connection.execute(state.update().values(removed_at=self.number))
        return self.number

    def allocate_post_numbers(self, count: int) -> range:
        """Return `count` unused post numbers, and add `count` to `state.post_count`."""
        self._increment_counter(state.c.post_count, count)
        last_number = self._increment_counter(state.c.last_post, count)
        return range(last_number - count + 1, last_number + 1)

    def delete_posts(self, condition: sa.ColumnElement[bool]) -> int:
        """Delete the posts that satisfy `condition`, and return their number.

        The caller must also call `mark_removal`.
        """
        if deleted_count := self.connection.execute(posts.delete().where(condition)).rowcount:
            self._increment_counter(state.c.post_count, -deleted_count)
        return deleted_count

    def _increment_counter(self, counter: sa.Column, increment: int) -> int:
        update = state.update().values({counter: counter + increment}).returning(counter)
        return self.connection.execute(update).scalar_one()
