import pytest

from regressgate.report import units


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0, "ns", "0 ns"),
        (999, "ns", "999 ns"),
        (999.7, "ns", "1.00 us"),
        (12_345, "ns", "12.3 us"),
        (999_999, "ns", "1.00 ms"),
        (-2.5e9, "ns", "-2.50 s"),
        (4e12, "ns", "4,000 s"),
        (1536, "bytes", "1.50 KiB"),
        (2.1e9, "flops", "2.10 GFLOP"),
        (1, "calls", "1 call"),
        (65_536, "elements", "65,536 elements"),
        (3.2e7, "cycles", "32.0M cycles"),
        (12.34, "%", "12.3%"),
        (0.9314, "", "0.9314"),
        (0.00861, "ratio", "0.00861 ratio"),
        (1, "s", "1 s"),
        (12_345.6, "tokens/s", "12,345.6 tokens/s"),
        (None, "ns", "-"),
    ],
)
def test_quantities_scale_to_three_digits(value, unit, text):
    assert units.quantity(value, unit) == text


def test_a_change_has_a_sign_unless_it_rounds_to_nothing():
    changes = [units.percent(change, signed=True) for change in (0.15, -0.004, -0.0001, 6.0, 1.5e6)]
    assert changes == ["+15.0%", "-0.4%", "0.0%", "+600%", "over +100,000%"]


def test_counts_keep_their_zeros_and_a_rare_call_is_not_none():
    assert [units.count(calls) for calls in (0, 100, 0.5, 0.002)] == ["0", "100", "0.5", "0.002"]


def test_confidence_never_reads_as_certainty():
    assert [units.confidence(level) for level in (0.95, 0.999, 0.999879, 1.0)] == [
        "95%",
        "99.9%",
        "99.98%",
        "99.9999%",
    ]
