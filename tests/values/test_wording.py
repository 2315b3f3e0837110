import pytest

from gpumicro.values.wording import capitalized, counted, listed, numbered, show


class TestShow:
    @pytest.mark.parametrize("value", [None, True, -3, 0.5, 1j, "", "cuda:0", "x" * 58, 1 << 127])
    def test_a_short_plain_value_is_shown_as_python_writes_it(self, value):
        assert show(value) == repr(value)

    def test_a_long_text_is_cut(self):
        assert show("x" * 59) == "'" + "x" * 56 + "..."

    def test_control_characters_cannot_reach_the_terminal(self):
        assert show("\x1b[2J\n").isprintable()

    def test_a_number_too_long_to_print_is_given_by_its_size(self):
        assert "100001 bits" in show(-(1 << 100_000))

    def test_any_other_object_is_named_by_its_type_and_never_printed(self):
        class Tensor:
            def __repr__(self):
                pytest.fail("it was printed")

        assert show(Tensor()).endswith(" Tensor")


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((0, "GPU"), "0 GPUs"),
        ((1, "GPU"), "1 GPU"),
        ((1024, "GPU"), "1,024 GPUs"),
        ((1, "copy", "copies"), "1 copy"),
        ((2, "copy", "copies"), "2 copies"),
    ],
)
def test_a_noun_agrees_with_its_count(arguments, text):
    assert counted(*arguments) == text


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("", ""),
        ("bab", "b, a"),
        ("abcdefgha", "a, b, c, d, e, f, g, h"),
        ("abcdefghijj", "a, b, c, d, e, f, g, h and 2 more"),
    ],
)
def test_a_list_keeps_its_order_drops_repeats_and_counts_the_rest(names, text):
    assert listed(iter(names)) == text


def test_only_the_first_letter_is_raised():
    assert capitalized("the GPU") == "The GPU"
    assert capitalized("") == ""


def test_repeated_names_are_numbered_until_they_differ():
    assert numbered(["a", "a (2)", "a", "b", "a"]) == ["a", "a (2)", "a (3)", "b", "a (4)"]
