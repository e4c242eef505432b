"""A model's tokenizer. Special tokens count only in templates: in users' text they are encoded as plain text."""

import functools
import json
import re
from typing import Any

import tokenizers

from greenroom.core.errors import BadInput, Fault, GreenroomError
from greenroom.stores.source import Source

# Unicode sets these noncharacters aside for a program's internal use.
ESCAPE, ALIAS = "\ufdd0", "\ufdd1"


class Tokenizer:
    def __init__(self, source: Source) -> None:
        if "tokenizer.json" not in source.files:
            advice = "load the tokenizer with transformers and call save_pretrained on the model's folder"
            raise BadInput.of(Fault("model", f"tokenizer.json is missing; {advice}"))
        try:
            self._load(source)
        except GreenroomError:
            raise
        except Exception as error:  # tokenizers raises nothing more specific
            raise BadInput.of(Fault("model", f"the tokenizer's files are damaged: {error}")) from None

    def _load(self, source: Source) -> None:
        def document(name: str) -> dict[str, Any]:
            return dict(json.loads(source.read(name))) if name in source.files else {}

        self._tokenizer = tokenizers.Tokenizer.from_str(source.read("tokenizer.json").decode("utf-8-sig"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        config = document("special_tokens_map.json") | document("tokenizer_config.json")
        named = {k: v.get("content") if isinstance(v, dict) else v for k, v in config.items() if k.endswith("_token")}
        self.named_tokens: dict[str, str] = {name: text for name, text in named.items() if isinstance(text, str)}
        self.vocabulary_size: int = self._tokenizer.get_vocab_size(with_added_tokens=False)
        self.chat_template = _chat_template(source, config)

        added = self._tokenizer.get_added_tokens_decoder().values()
        unmarked = set(self.named_tokens.values()) - {token.content for token in added if token.special}
        self._tokenizer.add_special_tokens([text for text in unmarked if self._id(text) is not None])
        self._controls = {i: t for i, t in self._tokenizer.get_added_tokens_decoder().items() if t.special}
        self._added = {token.content for token in (*added, *self._controls.values()) if token.content.strip()}
        self.control_ids = {token.content: i for i, token in self._controls.items()}
        self._control = re.compile("|".join(map(re.escape, sorted(self.control_ids, key=len, reverse=True))) or "(?!)")

        bos = self._id(self.named_tokens.get("bos_token", ""))
        probe = self._tokenizer.encode("a")
        self._bos: int | None = probe.ids[0] if probe.special_tokens_mask[:1] == [1] else None
        if self._bos is None and config.get("add_bos_token"):
            self._bos = bos
        self._closing: list[int] = probe.ids[len(probe.ids) - [*probe.special_tokens_mask[::-1], 0].index(0) :]
        self._any_bos = bos if self._bos is None else self._bos

        ends = [document(name).get("eos_token_id") for name in ("generation_config.json", "config.json")]
        ends.append(self._id(self.named_tokens.get("eos_token", "")))
        self.end_ids = {i for end in ends for i in (end if isinstance(end, list) else [end]) if isinstance(i, int)}

    def escape(self, text: str) -> str:
        """Marks users' text so that `encode` finds no control token in it."""
        text = text.replace(ESCAPE, "").replace(ALIAS, "")
        while (marked := self._control.sub(self._mark, text)) != text:  # matches can overlap
            text = marked
        return text

    def _mark(self, match: re.Match[str]) -> str:
        return match[0][0] + ESCAPE + match[0][1:] if len(match[0]) > 1 else match[0]

    def encode(self, text: str) -> list[int]:
        """The tokens of a whole prompt, with one BOS where the tokenizer or the text has any."""
        ids = self.encode_more(text)
        while len(ids) > 1 and ids[0] == ids[1] == self._any_bos:
            del ids[0]
        return ids if self._bos is None or ids[:1] == [self._bos] else [self._bos, *ids]

    def encode_more(self, text: str) -> list[int]:
        """The tokens of a text with no BOS added, as for the continuation of a prompt."""
        return self._encode_escaped(text) if ESCAPE in text else [*self._plain(text).ids]

    def first_added_token(self, text: str) -> tuple[str, str]:
        """The text before the first added (non-vocabulary) token, and that token, which is empty if there is none."""
        found = [(at, -len(token), token) for token in self._added if (at := text.find(token)) >= 0]
        return (text[: min(found)[0]], min(found)[2]) if found else (text, "")

    def encode_end(self, text: str, limit: int, closed: bool) -> list[int]:
        """The last `limit` tokens of a text, keeping BOS. `closed` appends the tokenizer's trailing special tokens."""
        ids, opening = self.encode(text), int(self._bos is not None)
        ids += self._closing if closed else []
        return ids[:opening] + ids[opening:][opening - limit :]

    def decode(self, ids: list[int], keep_controls: bool = False) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=not keep_controls))

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def boundaries(self, text: str) -> list[int]:
        """Where `text` can be cut without splitting a token, both ends included."""
        return sorted({0, len(text), *(start for start, _ in self._plain(text).offsets)})

    def _id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)  # type: ignore[no-any-return]

    def _plain(self, text: str) -> Any:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _encode_escaped(self, text: str) -> list[int]:
        # The text is still encoded in one piece: pieces would each get a leading space from SentencePiece.
        literal, originals = self._literal
        aliased = self._control.sub(lambda match: f"{ALIAS}{self.control_ids[match[0]]}{ALIAS}", text)
        ids = []
        for i in literal.encode(unescape(aliased), add_special_tokens=False).ids:
            spelled = self._controls[i].content if i in self._controls else ""
            if spelled and spelled != self.named_tokens.get("unk_token"):  # the base vocabulary has it too
                ids += [j for letter in spelled for j in literal.encode(letter, add_special_tokens=False).ids]
            else:
                ids.append(originals.get(i, i))
        return ids

    @functools.cached_property
    def _literal(self) -> tuple[Any, dict[int, int]]:
        """A copy of the tokenizer that reads control tokens as text and has an alias for each; and alias id to id."""
        copy = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        copy.encode_special_tokens = True
        aliases = {
            i: tokenizers.AddedToken(f"{ALIAS}{i}{ALIAS}", lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized)
            for i, t in self._controls.items()
        }
        copy.add_tokens(list(aliases.values()))
        return copy, {copy.token_to_id(alias.content): i for i, alias in aliases.items()}


def unescape(text: str) -> str:
    return text.replace(ESCAPE, "")


def _chat_template(source: Source, config: dict[str, Any]) -> str | None:
    if "chat_template.jinja" in source.files:
        return source.read("chat_template.jinja").decode("utf-8-sig")
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return str(template) if template else None
