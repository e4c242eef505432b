"""Who has which page, and the prefix cache: a tree of the pages that finished prompts left."""

from dataclasses import dataclass, field

from greenroom.core.sequences import common_start
from greenroom.kernels.paging import PAGE, pages_for


@dataclass(eq=False)
class Node:
    page: int
    tokens: tuple[int, ...]  # fewer than a page's only at a leaf
    siblings: dict[tuple[int, ...], "Node"]
    children: dict[tuple[int, ...], "Node"] = field(default_factory=dict)
    users: int = 0


@dataclass
class Allotment:
    pages: list[int]  # the prompt's, and then the spare ones
    shared: list[Node]  # the first of them, which are only read
    known: int  # how many of the prompt's tokens need no computing
    template: int | None  # a page to copy into the first that is not shared: it starts with the same tokens


class PrefixCache:
    def __init__(self, size: int) -> None:
        self.size, self._free = size, list(reversed(range(size)))
        self._roots: dict[tuple[int, ...], Node] = {}
        self._unused: dict[Node, None] = {}  # least recently used first, which puts a node before its parent

    def allot(self, prompt: list[int], spare: int, reuse: bool) -> Allotment | None:
        """Pages for a prompt, and `spare` more. None while too many are in use."""
        shared: list[Node] = []
        children, known = self._roots if reuse else {}, 0
        wanted = tuple(prompt[:-1])  # the last token is always computed, for its logits
        while known + PAGE <= len(wanted) and (node := children.get(wanted[known : known + PAGE])):
            shared.append(node)
            children, known = node.children, known + PAGE
        alike = [(common_start(tokens, wanted[known : known + PAGE]), node.page) for tokens, node in children.items()]
        more, template = max(alike, default=(0, 0))

        needed = pages_for(len(prompt)) + spare - len(shared)
        if needed > len(self._free) + len(self._unused) - sum(node in self._unused for node in shared):
            return None
        for node in shared:
            node.users += 1
            self._unused.pop(node, None)
        pages = [node.page for node in shared] + [self._take() for _ in range(needed)]
        return Allotment(pages, shared, known + more, template if more else None)

    def release(self, allotment: Allotment, computed: list[int]) -> None:
        """Takes the pages back, and keeps those that hold `computed`, the start of their prompt."""
        path = allotment.shared.copy()
        for node in path:
            node.users -= 1
        for index, page in enumerate(allotment.pages[len(path) :], len(path)):
            if tokens := tuple(computed[index * PAGE : (index + 1) * PAGE]):
                siblings = path[-1].children if path else self._roots
                path.append(siblings.setdefault(tokens, Node(page, tokens, siblings)))
            if not tokens or path[-1].page != page:  # another request may have left the same tokens meanwhile
                self._free.append(page)
        for node in reversed(path):
            if not node.users:
                self._unused[node] = self._unused.pop(node, None)

    def _take(self) -> int:
        if self._free:
            return self._free.pop()
        oldest = next(iter(self._unused))
        del self._unused[oldest], oldest.siblings[oldest.tokens]
        return oldest.page
