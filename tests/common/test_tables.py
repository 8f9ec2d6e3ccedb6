import pytest

from watermark_common.cli.terminal import inert
from watermark_common.io.tables import as_cell

ORDINARY = [
    "山田\u3000太郎",
    "Screenshot 2027-01-05 at 9.41.00\u202fAM.png",
    "no\u00a0break",
    "می\u200cروم",
    "👩\u200d💻",
    "agency 1",
    "© Zoë 2027",
    "Mark 2",
    "May",
    "2027/01.jpg",
    "0x1e10",
    "1001",
    "true story",
]
REWRITTEN = [
    *("TRUE", "false", "WAHR", "#N/A", "#DIV/0!"),
    *(
        "Jan 2027",
        "1-Mar",
        "SEPT2",
        "5 January 2027",
        "Okt 2027",
        "2027年1月",
        "2027-01-05T10:00:00Z",
        "9:41 PM",
        "1/2",
    ),
    *("$5", "5 €", "£1,000.50", "(5)", "5%", "5.", " 5", "007", "1e10", "123456789012345678", "\uff11\uff12"),
    *("=1+1", "+x", "-x", "@x", "'x", "\u3000=1+1", "\uff1d1+1"),
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_written_as_it_is(text):
    assert as_cell(text) == inert(text) == text


@pytest.mark.parametrize("text", REWRITTEN)
def test_text_that_a_spreadsheet_would_rewrite_gets_an_apostrophe(text):
    assert as_cell(text) == f"'{text}"


def test_what_a_terminal_would_obey_is_spelled_out():
    assert inert("\x1b\x9b\r\u2028\u202e\u2067\udc80") == r"\x1b\x9b\r\u2028\u202e\u2067\udc80"
