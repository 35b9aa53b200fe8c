"""The rule base KS as arrays: the tags that patterns contain, and which they contain together."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Offsets, Scores, ensure_capacity
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.kernels.ragged_array import RaggedArray, RaggedArrays, get_bounds
from tagcast.models.kernels.sparse_matrix import ENTRY
from tagcast.models.serialization import ArrayState, stored_as
from tagcast.text.tokenizer import hash_strings


class RuleBase(ArrayState):
    """A member is a tag that occurs in a pattern. It gets its tag id when a post first uses it."""

    names: IdMap = stored_as("names")  # the members, then the compounds that merge into one
    member_by_name: Ids = stored_as("member_by_name")
    tag_by_member: Ids = stored_as("tag_by_member")
    member_by_tag: Ids = stored_as("member_by_tag")  # the member's index plus one; 0 for none
    pattern_count: Offsets = stored_as("pattern_count")
    patterns_by_member: RaggedArray = stored_as("patterns_by_member")
    co_members: RaggedArray = stored_as("co_members")

    def __init__(
        self, patterns: pl.DataFrame, compounds: Mapping[str, str], best_pattern_only: bool
    ) -> None:
        """Index a `PATTERNS` frame. `compounds` is the output of `find_compounds`, or empty."""
        entries = (
            patterns.with_row_index("pattern")
            .explode("tags")
            .select("pattern", "utility", member=pl.col("tags").rank("dense") - 1, tag="tags")
            .cast({"pattern": pl.Int32, "member": pl.Int32})
        )
        members = {name: member for member, name in enumerate(entries["tag"].unique().sort())}
        merged = {name: members[simple] for name, simple in compounds.items() if simple in members}
        self.names = IdMap()
        self.names.add(hash_strings([*members, *merged]))
        self.member_by_name = np.array([*members.values(), *merged.values()], np.int32)
        self.tag_by_member = np.full(len(members), MISSING_ID, np.int32)
        self.member_by_tag = np.zeros(1, np.int32)
        self.pattern_count = np.array([len(patterns)])
        self.patterns_by_member = RaggedArray(np.int32)
        self.patterns_by_member.extend(_to_ids(entries["member"]), _to_ids(entries["pattern"]))
        self.co_members = _create_co_members(entries, best_pattern_only)

    def compute_memberships(self, posts: Batch) -> tuple[Ids, Scores]:
        """Record the tag ids of members, and return `posts.tags` with compounds merged.

        Also returns the membership of each tag occurrence, |KS_Λ| / |KS|, which is the second
        term of Eq. 8. It is 0 for a tag that is in no pattern.
        """
        self.member_by_tag = ensure_capacity(self.member_by_tag, posts.tags.max() + 1)
        return _compute_memberships(
            posts.tag_offsets,
            posts.tags,
            self.names.find(posts.tag_keys),
            self.member_by_name,
            self.tag_by_member,
            self.member_by_tag,
            self.patterns_by_member.arrays,
            self.pattern_count[0],
        )


def _to_ids(column: pl.Series) -> Ids:
    return column.to_numpy().astype(np.int32)


def _create_co_members(entries: pl.DataFrame, best_pattern_only: bool) -> RaggedArray:
    """Return, for each member, the members that share a pattern with it.

    The weight is the first term of Eq. 8, scaled so that the member's best pattern has 1.
    """
    utility = pl.col("utility")
    weighted = entries.with_columns(weight=utility / utility.max().over("member"))
    if best_pattern_only:
        weighted = weighted.unique("member", keep="first", maintain_order=True)
    pairs = (
        weighted.join(entries.select("pattern", co_member="member"), on="pattern")
        .filter(pl.col("member") != pl.col("co_member"))
        .group_by("member", "co_member")
        .agg(pl.col("weight").max())
        .sort("member", "co_member")
    )
    items = np.empty(len(pairs), ENTRY)
    items["tag"], items["weight"] = pairs["co_member"], pairs["weight"]
    co_members = RaggedArray(ENTRY)
    co_members.extend(_to_ids(pairs["member"]), items)
    return co_members


@jit_entry
def _compute_memberships(
    tag_offsets: Offsets,
    tags: Ids,
    names: Ids,
    member_by_name: Ids,
    tag_by_member: Ids,
    member_by_tag: Ids,
    patterns_by_member: RaggedArrays,
    pattern_count: int,
) -> tuple[Ids, Scores]:
    headers, patterns = patterns_by_member
    merged_tags, memberships = tags.copy(), np.zeros(len(tags), np.float32)
    last_matched_post = np.full(pattern_count, MISSING_ID, np.int32)
    for post in range(len(tag_offsets) - 1):
        match_count = 0
        for index in range(tag_offsets[post], tag_offsets[post + 1]):
            if names[index] == MISSING_ID:
                continue
            member = member_by_name[names[index]]
            if member == names[index]:
                tag_by_member[member], member_by_tag[tags[index]] = tags[index], member + 1
            if tag_by_member[member] != MISSING_ID:
                merged_tags[index], memberships[index] = tag_by_member[member], 1
                start, end = get_bounds(headers, member, pattern_count)
                for pattern in patterns[start:end]:
                    match_count += last_matched_post[pattern] != post
                    last_matched_post[pattern] = post
        for index in range(tag_offsets[post], tag_offsets[post + 1]):
            memberships[index] *= match_count / max(pattern_count, 1)
    return merged_tags, memberships
