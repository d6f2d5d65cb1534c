"""Turns a stream of documents into a stream of token arrays, a batch at a time."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxproof.data.chat.conversations import Chat
from jaxproof.data.chat.masking import ChatExample
from jaxproof.data.chat.pairs import Pair
from jaxproof.data.documents import Document
from jaxproof.data.tokenizers import PassthroughTokenizer, PretrainedTokenizer, Tokenizer

_BATCH_CHARACTERS = 1 << 20  # Characters handed to the tokenizer at once.
_MAX_BATCH_DOCUMENTS = 8192
_MIN_IDS = 16  # Fewer numbers on a line are more likely to be sums, dates or scores.
NO_REPLY = "no reply"


class EncodedBatch(NamedTuple):
    """The examples of one batch, end to end. Its fields are the token cache's arrays."""

    ids: NDArray[np.int32]
    lengths: NDArray[np.int64]  # Of the documents that end here. A long one comes in parts.
    supervised: NDArray[np.bool_] | None = None  # For conversations, and ids with labels.
    continues: NDArray[np.bool_] | None = None  # Examples of the same record as the one before.


class _TokenizedBatch(NamedTuple):
    """A batch, before its examples with no supervised token are dropped."""

    documents: list[Document]
    encoded: EncodedBatch
    owners: NDArray[np.intp] | None = None  # For conversations: each example's document.


class BatchEncoder:
    """Tokenizes the documents of one source. Afterwards, its counters say what was left out."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, *, is_text: bool = False):
        """`is_text` says that numbers in the text are not token ids."""
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._first: Document | None = None
        self.dropped: Counter[str] = Counter()  # Records, by reason.
        self.unused: Counter[str] = Counter()  # Records, by the column or key that was not read.
        self.ids_as_text = not is_text and not isinstance(tokenizer, PassthroughTokenizer)

    def encode(self, documents: Iterable[Document]) -> Iterator[EncodedBatch]:
        """Batches of tokens, in the order of the documents."""
        # The Rust tokenizer releases the GIL, so one batch's Python work overlaps the next batch.
        with ThreadPoolExecutor(2) as pool:
            pending: deque[Future[_TokenizedBatch]] = deque()
            for number, batch in enumerate(self._batches(documents)):
                if number == 0:
                    self._refuse_ids_as_text(batch)
                if batch[0].is_long and isinstance(self._tokenizer, PretrainedTokenizer):
                    while pending:
                        yield self._drop_unsupervised(pending.popleft().result())
                    yield from self._encode_long(self._tokenizer, batch[0])
                elif number == 0:  # It loads the tokenizer, which only one thread should do.
                    yield self._drop_unsupervised(self._encode(batch))
                else:
                    pending.append(pool.submit(self._encode, batch))
                    if len(pending) > 2:
                        yield self._drop_unsupervised(pending.popleft().result())
            yield from (self._drop_unsupervised(each.result()) for each in pending)

    def _refuse_ids_as_text(self, documents: list[Document]) -> None:
        """Tokenizing a file of token ids would train the model on digits."""
        self.ids_as_text = self.ids_as_text and all(map(Document.leading_numbers, documents))
        if self.ids_as_text:
            rows = [document.leading_numbers() for document in documents]
            fits = all(min(row) >= 0 and max(row) < self._vocab_size for row in rows)
            if fits and max(map(len, rows)) >= _MIN_IDS:
                raise documents[0].error(
                    "these numbers may be token ids. If so, set the tokenizer to passthrough. "
                    "If they are text, set data.format to text."
                )

    def _encode_long(
        self, tokenizer: PretrainedTokenizer, document: Document
    ) -> Iterator[EncodedBatch]:
        """One long document's ids in parts, and then its length."""
        total = 0
        for part in tokenizer.encode_long(document):
            ids, lengths = self._concatenate([part], [document])
            total += len(ids)
            yield EncodedBatch(ids, lengths[:0])
        end = EncodedBatch(np.empty(0, np.int32), np.array([total]))
        yield self._drop_unsupervised(_TokenizedBatch([document], end))

    def _drop_unsupervised(self, batch: _TokenizedBatch) -> EncodedBatch:
        """Drop the examples that have no supervised token, and count what is left out."""
        documents, encoded, owners = batch
        ids, lengths, supervised, _ = encoded
        self.unused.update(name for each in documents if each.unused for name in {*each.unused})
        if supervised is None:
            return encoded
        ends = np.cumsum(lengths)
        so_far = np.concatenate([[0], np.cumsum(supervised)])
        kept = so_far[ends] > so_far[ends - lengths]
        if owners is None:
            continues = None
            reason, left = "no label to learn", np.sum(kept)
        else:
            continues = np.diff(owners[kept], prepend=-1) == 0
            reason, left = NO_REPLY, np.sum(~continues)
        self.dropped += {reason: len(documents) - int(left)}
        tokens = np.repeat(kept, lengths)
        return EncodedBatch(ids[tokens], lengths[kept], supervised[tokens], continues)

    def _batches(self, documents: Iterable[Document]) -> Iterator[list[Document]]:
        """Groups of documents of one kind. A long document is a batch of its own."""
        batch: list[Document] = []
        size = 0
        for document in documents:
            document_size = self._admit(document)
            if not document_size:
                continue
            is_long = document.is_long
            if batch and (is_long or document.holds_ids != batch[0].holds_ids):
                yield batch
                batch, size = [], 0
            batch.append(document)
            size += document_size
            if is_long or size >= _BATCH_CHARACTERS or len(batch) == _MAX_BATCH_DOCUMENTS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _admit(self, document: Document) -> int:
        """The document's approximate size, or 0 if it is dropped. Refuses text mixed with chats."""
        content = document.content
        if content is None:
            self.dropped[document.dropped] += 1
            return 0
        first = self._first = self._first or document
        is_chat = type(content) is Chat
        if is_chat != (type(first.content) is Chat):
            this, that = ("a conversation", "text") if is_chat else ("text", "a conversation")
            raise document.error(
                f"this is {this}, but {first.path} starts with {that}. To train on both, "
                "keep them in separate files, and list those as weighted sources."
            )
        if not is_chat and type(content) is not Pair:
            return len(content) + 1 if isinstance(content, str | list | np.ndarray) else 1
        if is_chat and not content.replies:
            self.dropped[NO_REPLY] += 1
            return 0
        try:
            return len(repr(content))  # Its tools, calls and reasoning may outweigh its words.
        except RecursionError:
            raise document.error("the conversation is nested too deeply.") from None

    def _encode(self, documents: list[Document]) -> _TokenizedBatch:
        tokenizer = self._tokenizer
        if isinstance(first := documents[0].content, Chat | Pair):
            if not isinstance(tokenizer, PretrainedTokenizer):
                raise documents[0].error("a conversation needs a tokenizer, not passthrough.")
            if isinstance(first, Pair):
                found = list(_encode_pairs(tokenizer, documents))
            else:
                found = tokenizer.encode_chats(documents)
            examples = list(chain.from_iterable(found))
            owners = np.repeat(np.arange(len(found)), list(map(len, found)))
            sources = [documents[index] for index in owners]
            ids, lengths = self._concatenate([example.ids for example in examples], sources)
            supervised = _loss_mask(lengths, [example.replies for example in examples])
            return _TokenizedBatch(documents, EncodedBatch(ids, lengths, supervised), owners)
        if isinstance(tokenizer, PassthroughTokenizer) or documents[0].holds_ids:
            return _TokenizedBatch(documents, self._encode_ids(documents))
        ids, lengths = self._concatenate(tokenizer.encode(documents), documents)
        return _TokenizedBatch(documents, EncodedBatch(ids, lengths))

    def _encode_ids(self, documents: list[Document]) -> EncodedBatch:
        """Documents that are token ids already. Nothing is added to them."""
        arrays = [document.id_array() for document in documents]
        lengths = np.fromiter(map(len, arrays), np.int64)
        joined = np.concatenate(arrays, dtype=np.int64, casting="unsafe")
        ids = self._check_vocabulary(joined, lengths, documents, "")
        if all(document.supervised is None for document in documents):
            return EncodedBatch(ids, lengths)
        masks = [
            np.ones(length, bool) if document.supervised is None else document.supervised
            for document, length in zip(documents, lengths, strict=True)
        ]
        supervised = np.concatenate(masks)
        supervised[np.cumsum(lengths) - lengths] = False  # Nothing predicts an example's first.
        return EncodedBatch(ids, lengths, supervised)

    def _concatenate(
        self, encoded: list[list[int]], documents: list[Document]
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        lengths = np.fromiter(map(len, encoded), np.int64)
        ids = np.fromiter(chain.from_iterable(encoded), np.int64, lengths.sum())
        advice = " For a larger tokenizer, set data.grow_embedding."
        return self._check_vocabulary(ids, lengths, documents, advice), lengths

    def _check_vocabulary(
        self,
        ids: NDArray[np.int64],
        lengths: NDArray[np.int64],
        documents: list[Document],
        advice: str,
    ) -> NDArray[np.int32]:
        """JAX doesn't raise an error for an index out of range, so a bad id must stop here."""
        outside = np.flatnonzero((ids < 0) | (ids >= self._vocab_size))
        if outside.size:
            ends = np.cumsum(lengths)
            number = np.searchsorted(ends, outside[0], side="right")
            own = ids[ends[number] - lengths[number] : ends[number]]
            worst = own.min() if own.min() < 0 else own.max()
            raise documents[number].error(
                f"token id {worst} is outside the model's vocabulary, "
                f"0 to {self._vocab_size - 1}.{advice}"
            )
        return ids.astype(np.int32)


def _encode_pairs(
    tokenizer: PretrainedTokenizer, documents: list[Document]
) -> Iterator[list[ChatExample]]:
    """Each pair's chosen and rejected example, or neither if one has no token to score."""
    for is_text, group in groupby(documents, lambda document: document.content.is_text):
        pairs = list(group)
        sides = [replace(pair, content=chat) for pair in pairs for chat in pair.content[:2]]
        encoded = tokenizer.encode_chats(sides, as_text=is_text)
        for index, pair in enumerate(pairs):
            own = slice(2 * index, 2 * index + 2)
            pair.unused = tuple(name for side in sides[own] for name in side.unused)
            examples = list(chain.from_iterable(encoded[own]))
            if len(examples) > 2:
                raise pair.error(
                    "an answer has several replies, and the chat template rewrites the earlier "
                    "ones. Keep one reply on each side, or set data.chat_template to another."
                )
            is_scored = all(
                any(end > max(start, 1) for start, end in each.replies) for each in examples
            )
            yield examples if is_scored else []


def _loss_mask(lengths: NDArray[np.int64], spans: list[list[tuple[int, int]]]) -> NDArray[np.bool_]:
    supervised = np.zeros(lengths.sum(), bool)
    offset = 0
    for length, own in zip(lengths.tolist(), spans, strict=True):
        for start, end in own:
            supervised[offset + max(start, 1) : offset + end] = True  # Nothing predicts the first.
        offset += length
    return supervised
