import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxproof.data.cache import Tokens
from jaxproof.data.order import batch_at
from jaxproof.data.packing import Windows


def windows_of(lengths, seq_len, keep_exact=False):
    tokens = Tokens(np.arange(1, sum(lengths) + 1, dtype=np.int32), np.array(lengths), "digest")
    return Windows(tokens, seq_len, keep_exact=keep_exact)


def contents(windows):
    return [row[row > 0].tolist() for row in windows.take(range(len(windows))).tokens]


def test_documents_are_packed_and_the_last_window_is_padded():
    batch = windows_of([3, 4], 4).take([0, 1])
    assert batch.tokens.tolist() == [[1, 2, 3, 4], [5, 6, 7, 0]]
    assert batch.supervised.astype(int).tolist() == [[0, 1, 1, 1], [0, 1, 1, 0]]


def test_a_line_of_exactly_seq_len_ids_is_one_window():
    windows = windows_of([2, 3, 3, 1, 4], 3, keep_exact=True)
    assert contents(windows) == [[1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11], [12, 13]]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1), st.integers(2, 6), st.booleans())
def test_only_a_token_that_is_alone_in_its_window_is_lost(lengths, seq_len, keep_exact):
    kept = [
        token for window in contents(windows_of(lengths, seq_len, keep_exact)) for token in window
    ]
    assert kept == sorted(set(kept))
    stretches = 1 + (lengths.count(seq_len) if keep_exact else 0)
    assert sum(lengths) - len(kept) <= stretches


def drawn(windows, steps, **options):
    return [int(row[0]) // 2 for step in steps for row in batch_at(windows, step, **options).tokens]


def test_file_order_wraps_around():
    order = drawn(windows_of([10], 2), [0, 1], batch_size=4, seed=0, shuffle=False)
    assert order == [0, 1, 2, 3, 4, 0, 1, 2]


def test_each_epoch_is_another_permutation():
    order = drawn(windows_of([40], 2), range(10), batch_size=4, seed=0, shuffle=True)
    assert sorted(order[:20]) == sorted(order[20:]) == list(range(20))
    assert order[:20] != order[20:]


def test_a_batch_depends_only_on_data_seed_and_step():
    windows, options = windows_of([40], 2), {"batch_size": 4, "shuffle": True}
    in_order = drawn(windows, range(8), seed=1, **options)
    assert drawn(windows, [7, 2], seed=1, **options) == in_order[28:] + in_order[8:12]
    assert drawn(windows, range(8), seed=2, **options) != in_order
    # Stored runs resume by this order, so no version may change it.
    assert in_order[:8] == [13, 14, 7, 5, 12, 8, 18, 0]
