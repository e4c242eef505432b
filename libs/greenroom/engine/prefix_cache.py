"""Allocates KV cache pages, and keeps the pages of finished prompts in a prefix tree for reuse."""

from dataclasses import dataclass, field

from greenroom.core.sequences import common_prefix_length
from greenroom.kernels.paging import PAGE, pages_for


@dataclass(eq=False)
class Node:
    page: int
    tokens: tuple[int, ...]  # only a leaf can have fewer than PAGE
    siblings: dict[tuple[int, ...], "Node"]
    children: dict[tuple[int, ...], "Node"] = field(default_factory=dict)
    ref_count: int = 0


@dataclass
class Allocation:
    pages: list[int]  # the block table: the prompt's pages, then the replies'
    shared: list[Node]  # the leading pages that came from the prefix cache; they are read-only
    cached: int  # prompt tokens whose keys and values are already computed
    copy_from: int | None  # a cached page with a partial match, to copy into the first unshared page


class PrefixCache:
    def __init__(self, size: int) -> None:
        self.size, self._free = size, list(reversed(range(size)))
        self._roots: dict[tuple[int, ...], Node] = {}
        self._evictable: dict[Node, None] = {}  # least recently used first, so a child comes before its parent

    def allocate(self, prompt: list[int], reply_pages: int, reuse: bool) -> Allocation | None:
        """Allocates a prompt's pages and `reply_pages` more. Returns None if too few are free or evictable."""
        shared: list[Node] = []
        children, cached = self._roots if reuse else {}, 0
        prefix = tuple(prompt[:-1])  # the last token is always computed, for its logits
        while cached + PAGE <= len(prefix) and (node := children.get(prefix[cached : cached + PAGE])):
            shared.append(node)
            children, cached = node.children, cached + PAGE
        matches = [
            (common_prefix_length(key, prefix[cached : cached + PAGE]), node.page) for key, node in children.items()
        ]
        partial, copy_from = max(matches, default=(0, 0))

        needed = pages_for(len(prompt)) + reply_pages - len(shared)
        if needed > len(self._free) + len(self._evictable) - sum(node in self._evictable for node in shared):
            return None
        for node in shared:
            node.ref_count += 1
            self._evictable.pop(node, None)
        pages = [node.page for node in shared] + [self._take_page() for _ in range(needed)]
        return Allocation(pages, shared, cached + partial, copy_from if partial else None)

    def release(self, allocation: Allocation, computed: list[int]) -> None:
        """Frees an allocation, and caches the pages that hold `computed`, a prefix of its prompt."""
        path = allocation.shared.copy()
        for node in path:
            node.ref_count -= 1
        for index, page in enumerate(allocation.pages[len(path) :], len(path)):
            if tokens := tuple(computed[index * PAGE : (index + 1) * PAGE]):
                siblings = path[-1].children if path else self._roots
                path.append(siblings.setdefault(tokens, Node(page, tokens, siblings)))
            if not tokens or path[-1].page != page:  # another request may have cached the same tokens meanwhile
                self._free.append(page)
        for node in reversed(path):
            if not node.ref_count:
                self._evictable[node] = self._evictable.pop(node, None)

    def _take_page(self) -> int:
        if self._free:
            return self._free.pop()
        oldest = next(iter(self._evictable))
        del self._evictable[oldest], oldest.siblings[oldest.tokens]
        return oldest.page
